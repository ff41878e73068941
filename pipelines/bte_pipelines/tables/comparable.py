"""The episodes and columns that a comparison asks for, or the reason why it cannot have them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from bte.analysis.compare.design import EPISODE, Design, choose_design
from bte.analysis.compare.measures import METRICS, Measure, default_metrics, measures
from bte.analysis.scale import Limits
from bte_pipelines.engine import RECORDED, TEXT, Inputs
from bte_pipelines.tables.columns import factors_of, limits_of, own_columns
from bte_schemas import tables
from bte_schemas.errors import InputError, suggest
from bte_schemas.record import Comparison

MOST_WHERE_CHARACTERS = 10_000
_LARGEST = 1e50
_RESERVED = {*tables.METRICS.names, *tables.TRIAL_METRICS, EPISODE}


@dataclass(frozen=True)
class Comparable:
    episodes: pl.DataFrame
    """Without aborted trials, so it can be empty."""
    factors: list[str]
    available: list[str]
    """The metrics that have values."""
    asked: Comparison
    """With its columns as `episodes` names them."""
    limits: dict[str, Limits]

    @property
    def main_metric(self) -> str:
        usual = (n for n in ("responses", "episode_return", "length") if n in self.available)
        return self.asked.metrics[0] if self.asked.metrics else next(usual)

    def measures(self, names: Sequence[str] = ()) -> list[Measure]:
        names = names or self.asked.metrics or default_metrics(self.available)
        return measures(names, "converged" in self.available, self.limits)

    def design(self, inputs: Inputs) -> Design:
        own = _own_names(inputs)
        group = inputs.record.group and own.get(inputs.record.group)
        return choose_design(
            self.episodes, self.asked, self.factors, self.main_metric, [*own.values()], group
        )


def check_names(inputs: Inputs, asked: Comparison) -> Comparison:
    """What can be refused before the metrics exist."""
    own, schema = _own_names(inputs), inputs.table("episodes").collect_schema()
    numbers = [
        new for old, new in own.items() if schema[old].is_numeric() or schema[old] == pl.Boolean
    ]
    factors = factors_of(inputs)
    units = [*factors, *own.values(), EPISODE, *["start_state"] * inputs.has(TEXT)]

    def known(kind: str, name: str, choices: Sequence[str]) -> str:
        found = name if name == EPISODE else own.get(name, name)
        if found not in choices and (found := name) not in choices:
            why = f"{name!r} is no {kind}" if name in own else f"there is no {kind} {name[:100]!r}"
            raise InputError(f"In study {inputs.name!r}, {why}. {suggest(name, choices)}")
        return found

    by = known("factor", asked.by, factors)
    metrics, targets = (
        tuple(known("metric", name, [*METRICS, *numbers]) for name in names)
        for names in (asked.metrics, asked.targets)
    )
    unit = asked.unit and known("unit", asked.unit, list(dict.fromkeys(units)))
    hold = asked.hold and tuple(known("factor", name, factors) for name in asked.hold)
    if by in (unit, *(hold or ())):
        raise InputError(f"{by} is what is compared, so it cannot be the unit or be held fixed.")
    if len(asked.where or "") > MOST_WHERE_CHARACTERS:
        raise InputError(f"--where is over the limit of {MOST_WHERE_CHARACTERS:,} characters.")
    return Comparison(
        by=by, metrics=metrics, targets=targets, unit=unit, where=asked.where, hold=hold
    )


def comparable(inputs: Inputs, asked: Comparison) -> Comparable:
    asked, rows = check_names(inputs, asked), inputs.table("metrics")
    factors = factors_of(inputs)
    if own := {new: old for old, new in _own_names(inputs).items() if new not in factors}:
        theirs = inputs.table("episodes").select("episode_id", **own)
        rows = rows.join(theirs, on="episode_id", maintain_order="left")
    episodes = rows.collect(engine="streaming")
    wanted = dict.fromkeys([*METRICS, *asked.metrics, *asked.targets])
    available = [n for n in wanted if n in episodes.columns and episodes[n].count()]
    for name in sorted({*asked.metrics, *asked.targets} - {*available}):
        why = no_energy(inputs) + " " if name.endswith(("norm1", "norm2")) else ""
        raise InputError(
            f"Study {inputs.name!r} has no {name}. {why}Choose from: {', '.join(available)}."
        )
    for name in available:
        if (episodes[name].cast(pl.Float64).abs().is_between(_LARGEST, math.inf, "none")).any():
            raise InputError(f"{name} has values beyond {_LARGEST:.0e}. Import it in larger units.")
    if asked.where:
        from bte_storage.sql import matching  # DuckDB is slow to import.

        episodes = episodes.filter(pl.Series(matching(episodes.to_arrow(), asked.where)))
        if episodes.is_empty():
            raise InputError(f"No episode meets --where {asked.where[:200]!r}.")
    if "aborted" in episodes.columns:
        episodes = episodes.filter(~pl.col("aborted"))
    return Comparable(episodes, factors, available, asked, limits_of(inputs))


def _own_names(inputs: Inputs) -> dict[str, str]:
    """An import's columns, each with its name here, where `metrics` needs some names itself."""
    return {n: f"source_{n}" if n in _RESERVED else n for n in own_columns(inputs)}


def no_energy(inputs: Inputs) -> str:
    if inputs.has(RECORDED):
        return "The game of imported episodes is not known, so they have no energy."
    return f"{inputs.config.game} defines no goal state to be distant from, so it has no energy."
