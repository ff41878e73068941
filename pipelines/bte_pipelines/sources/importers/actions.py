"""Recorded actions, kept as given: choices as `actions`, and amounts as `action_values`."""

import math
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pyarrow as pa

from bte_pipelines.sources.importers.observations import fits_float32
from bte_schemas.errors import InputError
from bte_schemas.record import ActionLayout

COLUMNS = ("actions", "action_values")
MAX_NUMBERS_A_STEP = 1024
MOST_CHOICES = 256
_INTEGERS = {pl.Int8: 2**7, pl.Int16: 2**15, pl.Int32: 2**31}


@dataclass
class ActionSurvey:
    """What one of a source's columns of actions holds, gathered a part at a time."""

    name: str
    sizes: list[set[int]] = field(default_factory=list)
    """The lengths that occur on each axis of a step."""
    seen: bool = False
    largest: float = 0.0
    whole: bool = True
    single: bool = True
    choices: set[float] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)

    def add(self, column: pl.Series, source: str) -> None:
        leaves, sizes = column, []
        while isinstance(leaves.dtype, pl.List | pl.Array):
            leaves = leaves.drop_nulls().cast(pl.List(leaves.dtype.inner))
            sizes.append(leaves.list.len())
            leaves = leaves.filter(sizes[-1] > 0).explode()
        if not leaves.count():
            return
        text = leaves.dtype in (pl.String, pl.Categorical, pl.Enum) and self.name == "actions"
        if not (text or leaves.dtype.is_numeric() or leaves.dtype == pl.Boolean) or not (
            1 <= len(sizes) <= 3 - text
        ):
            raise InputError(
                f"`{self.name}` in {source} is {column.dtype}. Give each step a number, a word, "
                "a list of either, or a list of numbers for each seat. Mend or rename it."
            )
        if self.seen and (len(sizes) != len(self.sizes) + 1 or text != bool(self.texts)):
            raise InputError(f"`{self.name}` in {source} has another form than those before it.")
        self.seen, self.sizes = True, self.sizes or [set() for _ in sizes[1:]]
        for known, lengths in zip(self.sizes, sizes[1:], strict=True):
            known.update(lengths.unique())
        if text:
            self.texts.update(leaves.drop_nulls().unique().cast(pl.String))
        else:
            self._add_numbers(leaves)
        self._check(source)

    def _add_numbers(self, leaves: pl.Series) -> None:
        floating = leaves.dtype.is_float()
        numbers = (leaves.fill_nan(None) if floating else leaves.unique()).drop_nulls()
        values = numbers.cast(pl.Float64).to_numpy()
        self.largest = max(self.largest, float(abs(values).max(initial=0)))
        self.whole = self.whole and self.largest < 2**31 and np.array_equal(values.round(), values)
        self.single = self.single and fits_float32(values)
        if self.whole and len(self.choices) <= MOST_CHOICES:
            self.choices.update(numbers.unique().head(MOST_CHOICES + 1))

    def _check(self, source: str) -> None:
        what = f"`{self.name}` in {source}"
        if self.largest > np.finfo(np.float32).max:
            raise InputError(f"{what} holds infinity or a number too large for 32 bits.")
        if math.prod(map(max, self.sizes)) > MAX_NUMBERS_A_STEP:
            raise InputError(f"{what} is over the limit of {MAX_NUMBERS_A_STEP:,} numbers a step.")
        if len(self.texts) > MOST_CHOICES:
            raise InputError(f"{what} is over the limit of {MOST_CHOICES} different words.")
        spellings: dict[str, str] = {}
        # Single letters are keys, of which "a" and "A" can be two.
        for word in (word for word in self.names if word[1:]):
            if (other := spellings.setdefault(word.casefold(), word)) != word:
                raise InputError(f"{what} has both {other!r} and {word!r}. Spell them alike.")
        # Each seat can have vectors of its own length.
        if not self.discrete and len(self.sizes) == 1 and len(self.sizes[0]) > 1:
            raise InputError(f"{what} has vectors of mixed lengths. Pad the shorter ones with NaN.")

    @property
    def discrete(self) -> bool:
        return self.name == "actions" and len(self.sizes) < 2 and self.whole

    @property
    def stored_name(self) -> str:
        return COLUMNS[not self.discrete]

    @property
    def names(self) -> list[str]:
        """Of actions that are words, in the order of their numbers."""
        return sorted(self.texts)

    @property
    def layout(self) -> ActionLayout:
        axes = [1] * ((1 if self.discrete else 2) - len(self.sizes)) + list(map(max, self.sizes))
        if not self.discrete:
            return ActionLayout(seats=axes[0], values=axes[1])
        choices = range(len(self.texts)) or sorted(map(int, self.choices))
        return ActionLayout(
            seats=axes[0], choices=tuple(choices) if len(choices) <= MOST_CHOICES else ()
        )

    def stored(self, column: pl.Series) -> pl.Series:
        """With a step axis and a seat axis, and in `action_values` one for a seat's numbers."""
        kind: pl.DataType = pl.Float32() if self.single else pl.Float64()
        if self.discrete:
            largest = max(self.largest, len(self.texts))
            kind = next(integer() for integer, limit in _INTEGERS.items() if largest < limit)
        if self.texts:
            number = pl.element().cast(pl.Enum(self.names)).to_physical()
            column = column.list.eval(pl.element().list.eval(number) if self.sizes else number)
        for _ in range(1 + len(self.sizes)):
            kind = pl.List(kind)
        # NaN is a seat that did not act, and only a cast to integers can fail on it.
        column = column.cast(kind, strict=False)
        for _ in range((1 if self.discrete else 2) - len(self.sizes)):
            column = _with_an_axis_in_each_step(column)
        return column.alias(self.stored_name)


def action_layout(episodes: pl.LazyFrame) -> ActionLayout:
    """Of a study of format 2, which does not record it."""
    (survey := ActionSurvey("actions")).add(episodes.select("actions").collect().to_series(), "")
    return survey.layout if survey.seen else ActionLayout()


def _with_an_axis_in_each_step(column: pl.Series) -> pl.Series:
    episodes = column.rechunk().to_arrow()
    steps = pa.LargeListArray.from_arrays(np.arange(len(episodes.values) + 1), episodes.values)
    offsets = episodes.offsets.to_numpy()
    return pl.Series(pa.LargeListArray.from_arrays(offsets, steps, mask=episodes.is_null()))
