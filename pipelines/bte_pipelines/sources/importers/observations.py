"""What all of an import's observations have in common, gathered a part at a time."""

from dataclasses import dataclass, field

import numpy as np

from bte_pipelines.sources.importers.part import Part, mixed_types, require_width
from bte_schemas.errors import InputError
from bte_schemas.record import ObsLayout

_INTEGERS = ("int8", "uint8", "int16", "int32", "int64")
_FAR_FROM_ZERO = 4096
_ROW_NUMBERS = 1024


def fits_float32(numbers: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(numbers.astype(np.float32), numbers, equal_nan=True)


def _over_rows(combine: np.ufunc, frames: np.ndarray) -> np.ndarray:
    """In wide rows, as NumPy pays for each row of a reduction."""
    width = frames.shape[1]
    whole = len(frames) - len(frames) % (fold := max(_ROW_NUMBERS // width, 1))
    folded = [combine.reduce(frames[:whole].reshape(-1, fold * width))] if whole else []
    return np.asarray(
        combine.reduce(np.vstack([*(f.reshape(-1, width) for f in folded), frames[whole:]]))
    )


@dataclass
class ObsSurvey:
    may_lack: bool
    """Whether NaN is a missing value. In arrays it is more often padding that nothing marks."""
    names: list[str] = field(default_factory=list)
    whole: bool = True
    single: bool = True
    exact: bool = True

    def add(self, part: Part) -> None:
        width = part.frames.shape[1]
        names = list(part.names or (f"obs_{at}" for at in range(width)))
        if not self.names:
            self.names, self._lacking = names, np.zeros(width, bool)
            self._low, self._high = np.full(width, np.inf), np.full(width, -np.inf)
            self._sums, self._counts = np.zeros(width), np.zeros(width)
        require_width(part.origin, 0, width, len(self.names))
        for ours, theirs in (
            pair for pair in zip(self.names, names, strict=True) if pair[0] != pair[1]
        ):
            raise InputError(f"{part.origin} observes {theirs!r} where others have {ours!r}.")
        self._add_numbers(part, part.frames)
        if part.final is not None and (known := ~np.isnan(part.final).all(1)).any():
            whole = np.array_equal(part.final[known].round(), part.final[known])
            kind = np.int64 if whole and part.frames.dtype.kind != "f" else part.final.dtype
            self._add_numbers(part, part.final[known].astype(kind), np.flatnonzero(known))

    def _add_numbers(
        self, part: Part, frames: np.ndarray, episodes: np.ndarray | None = None
    ) -> None:
        low, high = (_over_rows(end, frames).astype(float) for end in (np.minimum, np.maximum))
        lacking, floating = np.isnan(low), frames.dtype.kind == "f"
        if self.may_lack and lacking.any():
            low, high = (_over_rows(end, frames).astype(float) for end in (np.fmin, np.fmax))
        limit = float(np.finfo(np.float32).max) if floating else 2.0**63
        largest = np.fmax.reduce(np.maximum(-low, high), initial=0)
        if largest >= limit or (lacking.any() and not self.may_lack):
            faulty = abs(frames.astype(float)) >= limit
            step = int((faulty | np.isnan(frames) & (not self.may_lack)).any(1).argmax())
            number = part.episode_at(step) if episodes is None else episodes[step]
            fault = "infinity" if self.may_lack else "NaN, a missing value, infinity"
            raise InputError(
                f"{part.origin.episode(number)} holds {fault} or a number that is too large. Mend "
                f"or remove it{'' if self.may_lack else '; if that is padding, give `lengths`'}."
            )
        self._low, self._high = np.fmin(self._low, low), np.fmax(self._high, high)
        self._lacking |= lacking
        if self.may_lack:
            some = frames[:: max(len(frames) // 4096, 1)].astype(float)
            self._sums += np.nansum(some, 0)
            self._counts += (~np.isnan(some)).sum(0)
        self.whole &= not floating
        self.exact &= floating or largest <= 2**53
        if not (self.whole or self.exact):
            raise mixed_types(part.origin, 0)
        if self.single and frames.dtype != np.float32 and (floating or largest > 2**24):
            self.single = fits_float32(frames[:64]) and fits_float32(frames)

    @property
    def layout(self) -> ObsLayout:
        """With the narrowest type that holds every value."""
        low, high = self._low.min(), self._high.max()
        fitting = (t for t in _INTEGERS if np.iinfo(t).min <= low and high <= np.iinfo(t).max)
        dtype = next(fitting) if self.whole else "float32" if self.single else "float64"
        return ObsLayout(dtype=dtype, names=self.names)

    @property
    def constants(self) -> dict[int, float]:
        """The places that never change, unless that is all of them."""
        fixed = (self._low == self._high) & ~self._lacking
        return {int(at): float(self._low[at]) for at in np.flatnonzero(fixed & ~fixed.all())}

    @property
    def fillers(self) -> dict[int, float]:
        """For each place that is ever missing, about its mean."""
        middle = np.where(self._low <= self._high, self._low, 0)
        means = np.where(self._counts > 0, self._sums / self._counts.clip(1), middle)
        return {int(at): float(means[at]) for at in np.flatnonzero(self._lacking)}

    @property
    def origins(self) -> dict[int, float]:
        """The middle of each place whose changes the encoder's 32 bits would lose, as of a time."""
        places = np.flatnonzero(self._low < self._high)
        low, high = self._low[places], self._high[places]
        middle = (low + high) / 2
        far = abs(middle) > np.maximum(_FAR_FROM_ZERO, 2 * (high - low))
        return dict(zip(places[far].tolist(), middle[far].round().tolist(), strict=True))
