"""What a column of someone else's data is likely to be, from its name and its values.

Holding an outcome fixed would explain away the very effect that is asked about, and data alone
cannot tell an outcome from a setting. So names count, and what was decided is always printed.
"""

import re
from collections.abc import Sequence

import polars as pl

_OUTCOMES = re.compile(
    r"succe\w+|w[io]n(ner)?|lost|loss|done|solved|fail\w*|outcome|result|score|reward|return|"
    r"converged|complete\w*|finished|terminated|truncated|timeout|timed|crash\w*|colli\w+|status|"
    r"error|cost|count|duration|reached|survived|accuracy|regret|reason|cause|end"
)
_SETTINGS = re.compile(r"max|min|limit|budget|agents|players|robots|spies|id")
_EVENTS = re.compile(r"n|num|total|\w{2,}[^e]ed|eaten|taken|broken|caught|found|made|hit")
_RECORDINGS = re.compile(r"recording|session|group|clip|video|file|take|match|dyad")
_UNITS = re.compile(
    r"seed|run|rep(eat|licate|etition)?|agent|checkpoint|ckpt|teammate|subject|participant|"
    rf"person|player|user|trial|{_RECORDINGS.pattern}"
)
_MOST_FRACTIONS = 6
_MOST_UNITS_AN_EPISODE = 0.8


def is_outcome(column: pl.Series) -> bool:
    """Whether it tells how an episode went, and not how it was set up."""
    name, kind = column.name, column.dtype
    if _named(name, _SETTINGS) or names_a_unit(name):
        return _named(name, _OUTCOMES) and not _named(name, _SETTINGS)
    if kind.is_float() and (column % 1 > 0).any() and column.n_unique() > _MOST_FRACTIONS:
        return True
    counts = kind.is_numeric() and bool(re.search("[^sui]s$", name.lower()))
    happened = (kind.is_numeric() or kind == pl.Boolean) and _named(name, _EVENTS)
    return counts or happened or _named(name, _OUTCOMES)


def _could_name_units(column: pl.Series) -> bool:
    """A count or a measurement would not take each of its values about equally often."""
    sizes = column.drop_nulls().unique_counts().to_numpy()
    even = 3 * sizes.min() >= sizes.max() and sizes.min() > 1
    return not is_outcome(column) or (even and not _named(column.name, _OUTCOMES))


def names_a_unit(name: str) -> bool:
    return _named(name, _UNITS)


def names_a_recording(name: str) -> bool:
    return _named(name, _RECORDINGS)


def determines(episodes: pl.DataFrame, causes: Sequence[str], effect: str) -> bool:
    return effect in causes or episodes.n_unique([*causes, effect]) == episodes.n_unique(causes)


def without_joined_label(episodes: pl.DataFrame, factors: Sequence[str]) -> list[str]:
    """A label that only joins other factors' values is no further cause, and no unit."""
    label = "condition" if "start_state" in episodes.columns else "teammate"
    if label not in factors or "partner" in factors:
        return list(factors)
    cells, others = episodes.select(factors).unique(), [n for n in factors if n != label]
    parts = [name for name in others if determines(cells, [label], name)]
    return others if parts and determines(cells, parts, label) else list(factors)


def nested_in(
    episodes: pl.DataFrame, factor: Sequence[str], candidates: Sequence[str], share: float
) -> list[str]:
    """The columns whose values each stay in one level and repeat there, the coarsest first.

    At least that `share` of the levels must have two values or more.
    """
    found = {}
    for name in (name for name in candidates if name not in factor):
        known = episodes.select(*factor, name).drop_nulls(name)
        cells = known.unique()
        if (
            len(cells) == cells[name].n_unique() <= _MOST_UNITS_AN_EPISODE * len(known)
            and 4 * len(known) > len(episodes)
            and cells.select(factor).filter(cells.select(factor).is_duplicated()).n_unique()
            >= share * episodes.n_unique(factor)
            and _could_name_units(episodes[name])
        ):
            found[name] = len(cells), not names_a_unit(name)
    return sorted(found, key=found.__getitem__)


def _named(name: str, words: re.Pattern[str]) -> bool:
    parts = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)
    return any(words.fullmatch(part.lower()) for part in parts)
