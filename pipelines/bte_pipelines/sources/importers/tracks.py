"""From rows of steps, in any order and any number, to whole episodes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from bte_pipelines.sources.importers.origin import Origin
from bte_pipelines.sources.importers.overlap import one_ahead
from bte_pipelines.sources.importers.part import ORDER, Part, by_episode
from bte_pipelines.sources.importers.piles import in_piles, in_runs
from bte_pipelines.sources.importers.step_roles import Roles
from bte_schemas.errors import InputError

FILE, RUN = "\x1ffile", "\x1frun"
GAME = "game_key"
_MOSTLY = 0.9


@dataclass
class Tracks:
    """Its blocks have the columns of `roles`, and FILE."""

    roles: Roles
    source: str
    amounts: bool = False
    """Whether several actions are one agent's numbers, even if they are whole."""
    names: list[str] | None = None
    varying: set[str] = field(default_factory=set)
    """The other columns that were seen to change within an episode."""
    by_file: bool = False
    repeats: int = 0

    def parts(self, blocks: Iterable[pl.DataFrame], size: float | None) -> Iterator[Part]:
        """`size` is about the blocks' bytes. Without it, scattered rows are a ScatteredError."""
        rows, keys = self._numbered(blocks), self.roles.episode or [RUN]
        piles = in_runs(rows, keys) if size is None else in_piles(rows, keys, size)
        return map(self._part, one_ahead(piles))

    def _numbered(self, blocks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """With each row's place, and where no column names its episode, a number for that."""
        roles, done, runs, before, start = self.roles, 0, 0, None, None
        for block in blocks:
            block = block.with_columns(
                pl.int_range(done, done := done + len(block), eager=True).alias(ORDER)
            )
            if not roles.episode and len(block):
                rows = (
                    block if before is None else pl.concat([before, block], how="vertical_relaxed")
                )
                new = rows[FILE].ne_missing(rows[FILE].shift())
                if roles.step:
                    step = rows.get_column(roles.step[0])
                    start = step[0] if start is None else start
                    new |= step.eq_missing(start) & step.shift().ne_missing(start)
                for flag in (
                    [] if roles.step or roles.agent else [*roles.terminated, *roles.truncated]
                ):
                    new |= _flags(rows.get_column(flag)).shift(fill_value=False)
                numbers = runs + new[-len(block) :].cast(pl.Int64).cum_sum()
                before, runs, block = (
                    block[-1:],
                    numbers[-1],
                    block.with_columns(numbers.alias(RUN)),
                )
            if len(block):
                yield block

    def _part(self, rows: pl.DataFrame) -> Part:
        roles = self.roles
        for name in (
            n for n in [*roles.episode, *roles.agent, *roles.step] if _lacks(rows.get_column(n))
        ):
            number = rows.filter(_missing(rows.get_column(name)))[ORDER].sort()[0]
            raise InputError(
                f"Row {number + 1:,} of the steps in {self.source} has no {name}. Mend or drop it."
            )
        games = roles.episode or [RUN]
        games = [*games, FILE] if roles.episode and not roles.step else games
        rows, starts, repeated = self._in_order(rows, games)
        # Numbers that start again in each file, or for each label, are no names of their own.
        for more in ([FILE], [] if roles.agent else roles.labels):
            if repeated and more and rows.n_unique(_columns(more)) > 1:
                tried = self._in_order(rows, wider := list(dict.fromkeys([*games, *more])))
                if tried[2] < repeated * (1 - _MOSTLY) or (more == [FILE] and tried[2] < repeated):
                    games, (rows, starts, repeated) = wider, tried
        self.by_file |= FILE in games
        self.repeats += repeated
        lengths, heads = np.diff(starts, append=len(rows)), rows[starts]
        keys = [name for name in [*games, *roles.agent] if name not in (FILE, RUN)]
        origin = Origin(
            self.source,
            keys=heads.select(_columns(keys or [ORDER])).rename({ORDER: "first row"}, strict=False),
        )
        if repeated >= _MOSTLY * (len(rows) - repeated):
            raise InputError(
                f"{origin.episode(0)} has several rows for each {roles.step[0]}. If they are "
                "different agents', name that column with --agent. Otherwise name with --episode "
                "every column that tells episodes apart."
            )
        columns = [*self._by_episode(rows, starts, origin), *self._by_step(rows, lengths)]
        order = np.minimum.reduceat(rows[ORDER].to_numpy(), starts)
        columns.append(pl.Series(ORDER, order))
        if roles.agent:
            columns.append(
                heads.select(
                    pl.concat_str(_columns(games), separator=" / ").alias(GAME)
                ).to_series()
            )
        frames, names = _numbers(rows, roles.obs, origin)
        last = rows[starts + lengths - 1]
        final = _numbers(last, roles.following, origin)[0] if roles.following else None
        if final is not None and final.dtype.kind == "f":
            frames = frames.astype(np.result_type(frames, final))
        return Part(origin, frames, lengths, pl.DataFrame(columns), final, self.names or names)

    def _in_order(
        self, rows: pl.DataFrame, games: list[str]
    ) -> tuple[pl.DataFrame, np.ndarray, int]:
        """Each track's rows together and by step, where each starts, and how many repeat a step."""
        keys, step = [*games, *self.roles.agent], self.roles.step
        for sorting in (False, True):
            if sorting:
                rows = rows.sort(_columns([*keys, *step, ORDER]))
            new = rows.select(
                pl.any_horizontal(c.ne_missing(c.shift()) for c in _columns(keys))
            ).to_series()
            starts = new.arg_true().to_numpy().astype(np.int64)
            times = rows.get_column(step[0] if step else ORDER)
            before = times.shift()
            if (
                not rows.select(_columns(keys))[starts].is_duplicated().any()
                and not ((times < before) & ~new).any()
            ):
                break
        return rows, starts, int(((times == before) & ~new).sum())

    def _by_episode(
        self, rows: pl.DataFrame, starts: np.ndarray, origin: Origin
    ) -> Iterator[pl.Series]:
        roles = self.roles
        fixed = [*roles.labels, *roles.group, *roles.split]
        for name in dict.fromkeys([*roles.episode, *roles.agent, *fixed, *roles.other]):
            column = rows.get_column(name)
            if name not in (*roles.episode, *roles.agent, *self.varying):
                changes = np.setdiff1d(
                    column.ne_missing(column.shift()).arg_true().to_numpy(), starts, True
                )
                if len(changes) and name in fixed:
                    number = np.searchsorted(starts, changes[0], "right") - 1
                    raise InputError(
                        f"{origin.episode(number)} has more than one {name}. If each is an episode "
                        f"of its own, add --episode {name!r}; if an agent's, name the --agent."
                    )
                self.varying |= {name} if len(changes) else set()
            if name not in self.varying:
                yield column.gather(starts).alias(f"\x1f{name}")

    def _by_step(self, rows: pl.DataFrame, lengths: np.ndarray) -> Iterator[pl.Series]:
        roles, last = self.roles, np.cumsum(lengths) - 1
        if roles.action:
            taken = rows.get_column(roles.action[0])
            if roles.action[1:]:
                taken = rows.select(pl.concat_list(_columns(roles.action))).to_series()
            leaf = taken.dtype.inner if isinstance(taken.dtype, pl.List | pl.Array) else None
            amounts = (self.amounts or roles.agent) and leaf is not None and leaf.is_numeric()
            yield by_episode(taken, lengths).alias("action_values" if amounts else "actions")
        if roles.reward:
            each = [
                c.cast(pl.List(pl.Float64)).list.mean()
                if c.dtype.is_nested()
                else c.cast(pl.Float64)
                for c in rows.select(_columns(roles.reward))
            ]
            mean = (
                each[0].fill_nan(None)
                if not each[1:]
                else pl.DataFrame(each).fill_nan(None).mean_horizontal()
            )
            yield by_episode(mean, lengths).alias("rewards")
        if roles.terminated:
            done, *cut = (
                _flags(rows.get_column(n).gather(last))
                for n in [*roles.terminated, *roles.truncated]
            )
            # A `done` is also true of a time-out.
            is_done = "done" in roles.terminated[0].lower()
            yield (done & ~cut[0] if cut and is_done else done).alias("terminated")


def _flags(column: pl.Series) -> pl.Series:
    """Of a flag for each agent, whether all are up."""
    if column.dtype.is_nested():
        column = column.cast(pl.List(pl.Boolean)).list.all()
    return column.cast(pl.Boolean).fill_null(False)


def _columns(names: Iterable[str]) -> list[pl.Expr]:
    return list(map(pl.col, names))


def _missing(column: pl.Series) -> pl.Series:
    return (column.fill_nan(None) if column.dtype.is_float() else column).is_null()


def _lacks(column: pl.Series) -> bool:
    return bool(_missing(column).any())


def _numbers(
    rows: pl.DataFrame, columns: list[str], origin: Origin
) -> tuple[np.ndarray, list[str]]:
    """The columns side by side, with NaN for what is missing, and a name for each number."""
    arrays, names = [], []
    for column in map(rows.get_column, columns):
        if column.dtype.is_nested():
            arrays.append(_vectors(column, origin))
            names += [f"{column.name}_{at}" for at in range(arrays[-1].shape[1])]
        else:
            exact = column.dtype.is_integer() or column.dtype.is_float()
            numbers = (
                column
                if exact
                else column.cast(pl.Int8 if column.dtype == pl.Boolean else pl.Float64)
            )
            arrays.append(numbers.to_numpy()[:, None])
            names.append(column.name)
    frames = np.empty((len(rows), len(names)), np.result_type(*arrays))
    # In blocks that stay in the cache, since each column is a pass over the block.
    for first in range(0, len(rows), 4096):
        np.concatenate(
            [array[first : first + 4096] for array in arrays], 1, frames[first : first + 4096]
        )
    whole = frames.dtype.kind == "f" and all(
        np.array_equal(some.round(), some) for some in (frames[:64], frames)
    )
    return frames.astype(np.int64) if whole and abs(frames).max() < 2**53 else frames, names


def _vectors(column: pl.Series, origin: Origin) -> np.ndarray:
    known = flat = column.drop_nulls()
    while isinstance(flat.dtype, pl.List | pl.Array):
        if flat.dtype == pl.List and flat.list.len().n_unique() > 1:
            raise InputError(
                f"The lists in the column {column.name!r} of {origin} differ in length."
            )
        flat = flat.explode()
    flat = flat.cast(pl.Int8) if flat.dtype == pl.Boolean else flat
    values = flat.to_numpy().reshape(len(known), -1) if len(known) else np.empty((0, 1))
    if len(known) == len(column):
        return values
    vectors = np.full((len(column), values.shape[1]), np.nan)
    vectors[column.is_not_null().to_numpy()] = values
    return vectors
