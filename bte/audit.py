"""Whether a teammate's own best response really is the best one for it."""

import polars as pl
from scipy.special import stdtr, stdtrit

from bte.compare.bootstrap import ALPHA, holm
from bte_schemas.tables import PAIR


def audit(episodes: pl.LazyFrame) -> pl.DataFrame:
    """Welch's one-sided test of each other best response, Holm-corrected over all of them."""
    value = pl.col("episode_return").cast(pl.Float64)
    pairs = (
        episodes.group_by(PAIR)
        .agg(n=value.count(), mean=value.mean(), error=value.var() / value.count())
        .filter(pl.col("n") > 1)
        .collect(engine="streaming")
    )
    rows = (
        pairs.filter(~pl.col("own_br"))
        .join(pairs.filter("own_br"), on="teammate", suffix="_own")
        .sort("teammate", "partner")
    )
    gain, variance = rows["mean"] - rows["mean_own"], rows["error"] + rows["error_own"]
    parts = rows["error"] ** 2 / (rows["n"] - 1) + rows["error_own"] ** 2 / (rows["n_own"] - 1)
    freedom = (variance**2 / parts).fill_nan(1).to_numpy()
    p_values = stdtr(freedom, (-gain / variance.sqrt()).fill_nan(0).to_numpy())
    reach = variance.sqrt() * stdtrit(freedom, 0.975)
    return rows.select(
        "teammate",
        "partner",
        own_return="mean_own",
        other_return="mean",
        gain=gain,
        gain_low=gain - reach,
        gain_high=gain + reach,
        p_value=pl.Series(p_values),
        p_holm=pl.Series(holm(p_values)),
    ).with_columns(significant=pl.col("p_holm") < ALPHA)
