"""What is averaged for each metric, and over which episodes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from bte.analysis.scale import UNLIMITED, Limits

ALL, HORIZON, CONVERGED, POOLED = "all episodes", "all, to the horizon", "converged only", "pooled"

CURVE_METRICS = [
    f"{kind}_{name}" for name in ("norm1", "norm2", "remaining_moves") for kind in ("auc", "slope")
]
METRICS = [
    "converged",
    "episode_return",
    "length",
    "responses",
    "responses_with_plan",
    "boxes_to_targets",
    "boxes_to_other",
    "boxes_to_targets_per_response",
    *CURVE_METRICS,
]
_UNASKED = {"boxes_to_targets", "boxes_to_other", *CURVE_METRICS[4:]}


@dataclass(frozen=True)
class Measure:
    metric: str
    scope: str
    value: pl.Expr
    """Null for an episode that is left out."""
    weight: pl.Expr | None = None
    """What each value counts for, if not 1."""
    limits: Limits = UNLIMITED

    @property
    def tested(self) -> bool:
        """Levels solve different episodes, so a contrast among the solved ones would be biased."""
        return self.scope in (ALL, HORIZON)


def steps_to_horizon(horizon: int) -> pl.Expr:
    """An unfinished episode takes all the steps. Null where it is not known whether it finished."""
    finished = pl.when("converged").then(pl.col("length").clip(0, horizon))
    return finished.when(~pl.col("converged")).then(horizon)


def default_metrics(available: Collection[str]) -> list[str]:
    # In BoxNet these two repeat `responses` and `boxes_to_targets`.
    repeats = {"length", "episode_return"} if "responses" in available else set()
    return [name for name in METRICS if name in available and name not in _UNASKED | repeats]


def measures(metrics: Sequence[str], has_goal: bool, limits: Mapping[str, Limits]) -> list[Measure]:
    found = []
    for name in metrics:
        value = pl.col(name).cast(pl.Float64).fill_nan(None)
        if has_goal and name in ("length", "responses", *CURVE_METRICS):
            restricted = f"{name}_horizon" if name in CURVE_METRICS else "steps_horizon"
            found.append(Measure(name, HORIZON, pl.col(restricted).cast(pl.Float64)))
            found.append(Measure(name, CONVERGED, pl.when("converged").then(value)))
        else:
            found.append(Measure(name, ALL, value))
        if name == "boxes_to_targets_per_response":
            found.append(Measure(name, POOLED, value, pl.col("responses")))
    return [replace(m, limits=limits.get(m.metric, UNLIMITED)) for m in found]
