"""Whether a teammate's own best response really is the best one for it."""

import numpy as np
import polars as pl

from bte.analysis.intervals import ALPHA
from bte.analysis.pairs import estimates, gathered, units, with_interval
from bte.analysis.scale import UNLIMITED, Limits
from bte.analysis.significance import Sides, Tester, holm
from bte_schemas.tables import PAIR

_WORTH_RELABELLING = 2


def audit(episodes: pl.LazyFrame, limits: Limits = UNLIMITED, seed: int = 0) -> pl.DataFrame:
    """A one-sided test of each other best response, Holm-corrected over all of them."""
    pairs = gathered(episodes, PAIR, ["episode_return"])
    returns, scale = estimates(pairs, "episode_return", limits)
    known = pairs.select(PAIR).with_row_index().filter(np.isfinite(returns.variance))
    rows = (
        known.filter(~pl.col("own_br"))
        .join(known.filter("own_br"), on="teammate", suffix="_own")
        .sort("teammate", "partner")
    )
    places = rows.select("index", "index_own")
    other, own = (returns[column.to_numpy()] for column in places)
    gain = other - own
    two_sided, tester = gain.p_values(), Tester.for_family(seed, len(rows))
    # Relabelling has more power, and is worth its time only where the result could be significant.
    close = (gain.value > 0) & (gain.without_growth().p_values() * len(rows) < _WORTH_RELABELLING)
    for at in np.flatnonzero(close).tolist():
        ours, theirs = (units(pairs[place], "episode_return")[0] for place in places.row(at))
        both = np.concatenate([ours, theirs])
        sides = Sides(both, np.arange(len(both)) < len(ours), np.zeros(len(both), int), False)
        two_sided[at] = tester.difference(sides, scale).p_value
    p_values = np.where(gain.value > 0, two_sided / 2, 1 - two_sided / 2)
    return rows.select(
        "teammate",
        "partner",
        own_return=pl.Series(own.value),
        other_return=pl.Series(other.value),
        **with_interval("gain", gain.value, *gain.interval(scale.of_differences().limits)),
        p_value=pl.Series(p_values),
        p_holm=pl.Series(holm(p_values)),
    ).with_columns(significant=pl.col("p_holm") < ALPHA)
