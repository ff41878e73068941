"""How often each test and interval errs on simulated data, and how often it finds a real effect.

    python -m benchmarks.calibration [STUDIES]

The simulated studies go through the code that the commands use, choice of unit included.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal

import numpy as np
import polars as pl
from scipy import stats

from benchmarks.ego_calibration import EGOS, Egos
from benchmarks.verdicts import verdict
from bte.analysis.accuracy import summarise
from bte.analysis.audit import audit
from bte.analysis.compare.contrasts import Contrasted, compare
from bte.analysis.compare.design import choose_design
from bte.analysis.compare.measures import measures
from bte.analysis.intervals import ALPHA, rates, wilson
from bte.analysis.pairs import pair_statistics
from bte_schemas.record import Comparison
from bte_schemas.tables import GROUP

Rng = np.random.Generator
Kind = Literal["false alarms", "misses of intervals", "power"]

SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "normal": lambda z: z,
    "skewed": np.exp,
    "capped": lambda z: np.minimum(np.round(55 + 15 * z), 50),
    # As in foraging, where most episodes clear the board and the others lose a share of it.
    "returns": lambda z: np.where(z > -1.5, 0.5, np.floor(8 * stats.norm.cdf(z + 1.5)) / 10),
    "binary": lambda z: 1.0 * (z > stats.norm.ppf(0.15)),
}
"""Each turns a standard normal into a metric, so one shift of that is an effect in them all."""

BOUNDS: dict[Kind, float] = {"false alarms": ALPHA, "misses of intervals": 0.1, "power": 0.8}
"""Power is judged against that of SciPy's usual test on the true units."""


@dataclass(frozen=True)
class Layout:
    name: str
    sizes: Sequence[int]
    """Each level's units."""
    episodes: int = 1
    """For each unit, whose own spread is then half the episodes'."""
    paired: bool = False
    rooms: bool = False
    """The first level plays mostly in the easy one of two rooms, and the others in the hard one."""

    def study(self, shape: str, shift: float, rng: Rng) -> pl.DataFrame:
        """The first level is lower by `shift`."""
        level = np.repeat(range(len(self.sizes)), self.sizes)
        unit = (
            np.concatenate([np.arange(n) for n in self.sizes])
            if self.paired
            else level.argsort(stable=True)
        )
        level, unit = np.repeat(level, self.episodes), np.repeat(unit, self.episodes)
        z = rng.normal(size=len(level))
        if self.paired or self.episodes > 1:
            z = (z + 0.5 * rng.normal(size=unit.max() + 1)[unit]) / np.hypot(1, 0.5)
        easy = rng.random(len(z)) < np.where(level == 0, 0.8, 0.2)
        z = z - shift * (level == 0) + self.rooms * (easy - 0.5)
        columns = {"method": level.astype(str), "episode_return": SHAPES[shape](z)}
        if self.paired or self.episodes > 1:
            columns["start_state" if self.paired else "brain"] = unit
        return pl.DataFrame(columns | ({"room": easy.astype(str)} if self.rooms else {}))


LAYOUTS = [
    Layout("2 levels of 5", [5, 5]),
    Layout("2 levels of 20", [20, 20]),
    Layout("10 against 50", [10, 50]),
    Layout("4 levels of 10 to 40", [10, 20, 30, 40]),
    Layout("8 levels of 20", [20] * 8),
    Layout("8 levels of 50", [50] * 8),
    Layout("20 levels of 20", [20] * 20),
    Layout("2 levels paired on 8", [8, 8], episodes=10, paired=True),
    Layout("2 levels paired on 20", [20, 20], paired=True),
    Layout("8 levels paired on 20", [20] * 8, paired=True),
    Layout("2 levels of 3 agents", [3, 3], episodes=100),
    Layout("2 levels of 5 agents", [5, 5], episodes=100),
    Layout("2 levels in confounded rooms", [50, 50], rooms=True),
    Layout("2 levels of 5 agents in confounded rooms", [5, 5], episodes=40, rooms=True),
]


@dataclass(frozen=True)
class Rate:
    what: str
    kind: Kind
    count: float
    of: int
    """Independent studies."""
    reference: float = 1.0

    @property
    def bound(self) -> float:
        return BOUNDS[self.kind] * self.reference

    def holds(self, doubt: float = 0.001) -> bool:
        """Unless it is past its bound by more than the simulation's own noise."""
        edge = stats.binom.ppf(doubt if self.kind == "power" else 1 - doubt, self.of, self.bound)
        return bool(self.count >= edge if self.kind == "power" else self.count <= edge)


@cache
def true_mean(shape: str, shift: float = 0) -> float:
    quantiles = stats.norm.ppf((np.arange(200_000) + 0.5) / 200_000)
    return float(SHAPES[shape](quantiles - shift).mean())


def compared(episodes: pl.DataFrame) -> Contrasted:
    factors = [n for n in episodes.columns if n not in ("episode_return", "start_state")]
    design = choose_design(episodes, Comparison(by="method"), factors, "episode_return")
    return compare(episodes, design, measures(["episode_return"], False, {}), seed=0)


def comparisons(layout: Layout, shape: str, studies: int) -> Iterator[Rate]:
    rng, name = np.random.default_rng(0), f"compare, {shape}, {layout.name}"
    none = [compared(layout.study(shape, 0, rng)) for _ in range(studies)]
    yield Rate(name, "false alarms", sum(_clear(f.contrasts).any() for f in none), studies)
    # Enough for the usual test to find it most of the time.
    shift = 5 / np.sqrt(min(layout.sizes)) * (1 if layout.episodes == 1 else 0.5)
    data = [layout.study(shape, shift, rng) for _ in range(studies)]
    real = list(map(compared, data))
    firsts = [
        f.contrasts.filter((pl.col("level") == "0") | (pl.col("versus") == "0")) for f in real
    ]
    usual = np.mean([_usual_p(layout, rows) * len(real[0].contrasts) < ALPHA for rows in data])
    if shape == "skewed" and len(layout.sizes) > 6:
        usual *= 0.8  # So far out, a t test also finds a low level where there is none.
    yield Rate(name, "power", sum(bool(_clear(rows)[0]) for rows in firsts), studies, usual)
    if layout.rooms:
        return
    base, lower = true_mean(shape), true_mean(shape, shift)
    yield Rate(
        f"{name}, means",
        "misses of intervals",
        sum(_missed(f.means, "mean", base) for f in none),
        studies,
    )
    gap = (base - lower) * (1 if firsts[0]["versus"][0] == "0" else -1)
    yield Rate(
        f"{name}, effects",
        "misses of intervals",
        sum(_missed(f, "effect", gap) for f in firsts),
        studies,
    )


def pair_means(shape: str, n: int, studies: int) -> Iterator[Rate]:
    """The `pairs` table and the audit, of three teammates who all play alike."""
    rng, names = np.random.default_rng(0), np.array(list("abc"))
    grid = {"teammate": np.repeat(names, 3 * n), "partner": np.tile(np.repeat(names, n), 3)}
    pairs = pl.LazyFrame(grid).with_columns(own_br=pl.col("teammate") == pl.col("partner"))
    unfit = (grid["teammate"] == "a") & (grid["partner"] == "a")

    def study(shift: float) -> pl.LazyFrame:
        returns = SHAPES[shape](rng.normal(size=9 * n) - shift * unfit)
        return pairs.with_columns(episode_return=returns, length=1, terminated=True)

    none, name = [study(0) for _ in range(studies)], f"{shape}, 9 pairs of {n}"
    missed = sum(_missed(pair_statistics(rows), "mean_return", true_mean(shape)) for rows in none)
    yield Rate(f"pairs, {name}", "misses of intervals", missed, studies)
    audits = list(map(audit, none))
    yield Rate(
        f"audit, {name}", "false alarms", sum(a["significant"].any() for a in audits), studies
    )
    yield Rate(
        f"audit, {name}", "misses of intervals", sum(_missed(a, "gain", 0) for a in audits), studies
    )
    if n >= 20:
        real = [study(6 / np.sqrt(n)).collect() for _ in range(studies)]
        sides = (np.split(rows["episode_return"].to_numpy()[: 2 * n], 2) for rows in real)
        usual = np.mean([_welch(*two) / 2 * 6 < ALPHA for two in sides])
        found = sum(audit(rows.lazy())["significant"][0] for rows in real)
        yield Rate(f"audit, {name}", "power", found, studies, usual)


def proportions(n: int, studies: int) -> Iterator[Rate]:
    """The worst of all true rates, worked out exactly."""
    _, low, high = pl.select(wilson("rate", pl.int_range(n + 1), pl.lit(n))).to_numpy().T
    truths = np.linspace(0.001, 0.999, 999)[:, None]
    missed = stats.binom.pmf(range(n + 1), n, truths) * ((truths < low) | (truths > high))
    yield Rate(f"proportions of {n}", "misses of intervals", missed.sum(1).max() * studies, studies)


def grouped_rates(groups: int, alike: float, mean: float, studies: int) -> Iterator[Rate]:
    """Accuracy over recordings, and detection over trials. A small `alike` makes each 0 or 1."""
    rng, name = np.random.default_rng(0), f"{groups} groups at {mean}, with a precision of {alike}"
    sizes = rng.integers(5, 50, (studies, groups))
    hits = rng.binomial(sizes, rng.beta(alike * mean, alike * (1 - mean), sizes.shape))
    _, low, high = rates(hits.ravel(), sizes.ravel(), np.repeat(range(studies), groups))
    rows = pl.DataFrame({"n": sizes[0], "correct": hits[0], GROUP: range(groups)}).with_columns(
        split=pl.lit("test"), teammate=pl.lit("a"), partner=None, own_br=None
    )
    assert np.isclose(summarise(rows, "test")["all_pairs"]["accuracy_low"], low[0])
    yield Rate(
        f"rates, {name}", "misses of intervals", ((low > mean) | (high < mean)).sum(), studies
    )


def ego_scores(egos: Egos, studies: int) -> Iterator[Rate]:
    for what, missed in egos.misses(studies):
        yield Rate(f"{egos}, {what}", "misses of intervals", missed, studies)


CASES: dict[str, Callable[[int], Iterator[Rate]]] = {
    **{f"{s}, {x.name}": partial(comparisons, x, s) for x in LAYOUTS for s in SHAPES},
    **{f"{s}, pairs of {n}": partial(pair_means, s, n) for s in SHAPES for n in (5, 20, 200)},
    **{f"{e.runs} {e.shape} runs, {e.shared} shared": partial(ego_scores, e) for e in EGOS},
    **{f"proportions of {n}": partial(proportions, n) for n in (5, 10, 20, 100)},
    **{
        f"{groups} groups, {alike}, {mean}": partial(grouped_rates, groups, alike, mean)
        for groups in (2, 4, 20)
        for alike in (0.2, 2, 200)
        for mean in (0.5, 0.9)
    },
}


def _clear(contrasts: pl.DataFrame) -> pl.Series:
    return (contrasts["p_holm"] < ALPHA).fill_null(False)


def _missed(rows: pl.DataFrame, name: str, truth: float) -> float:
    """The share of the intervals that leave the truth out, are missing or have no width."""
    low, high = rows[f"{name}_low"], rows[f"{name}_high"]
    return float(1 - ((low <= truth) & (truth <= high) & (low < high)).fill_null(False).mean())


def _usual_p(layout: Layout, episodes: pl.DataFrame) -> float:
    """Of the first level's first contrast: a t test of the units' means, within rooms."""
    value, ours = pl.col("episode_return"), pl.col("method") == "0"
    if len(layout.sizes) <= 6:
        episodes = episodes.filter(pl.col("method").is_in(["0", "1"]))
    if layout.rooms:
        episodes = episodes.with_columns(value - value.mean().over("room"))
    unit = [name for name in ("brain", "start_state") if name in episodes.columns]
    if unit:
        episodes = episodes.group_by(*unit, ours.alias("ours")).agg(value.mean()).sort(unit)
        ours = pl.col("ours")
    first, second = (episodes.filter(side)["episode_return"].to_numpy() for side in (ours, ~ours))
    if layout.paired:
        return float(np.nan_to_num(stats.ttest_rel(first, second).pvalue, nan=1))
    return _welch(first, second)


def _welch(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.nan_to_num(stats.ttest_ind(first, second, equal_var=False).pvalue, nan=1))


def main(studies: int) -> None:
    for case in CASES.values():
        for rate in case(studies):
            target = f"{'at least' if rate.kind == 'power' else 'at most'} {rate.bound:.3f}"
            verdict(
                f"{rate.what}: {rate.kind}", f"{rate.count / rate.of:.3f}", target, rate.holds()
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)
