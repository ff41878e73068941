"""More sequences than fit in memory, dealt into windows on a local disk and read one at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from bte.encoder.sequences import Sequences

WINDOW_BYTES = 64 << 20


@dataclass(frozen=True)
class Corpus:
    windows: Sequence[Sequences | Path]
    episodes: int

    def __len__(self) -> int:
        return self.episodes

    @classmethod
    def of(cls, sequences: Sequences) -> "Corpus":
        return cls([sequences], len(sequences))

    @classmethod
    def spooled(
        cls, parts: Iterable[Sequences], most_bytes: int, folder: Path, window: int = WINDOW_BYTES
    ) -> "Corpus":
        """Deal episodes round like cards.

        So each window has its share of every class, however the episodes were split into parts.
        """
        if most_bytes <= window:
            return cls.of(Sequences.join(list(parts)))
        files = [folder / f"{number}.npy" for number in range(math.ceil(most_bytes / window))]
        dealt = 0
        for pile in _piles(parts, window // 4):
            for offset in range(min(len(files), len(pile))):
                hand = pile.take(np.arange(offset, len(pile), len(files)))
                with files[(dealt + offset) % len(files)].open("ab") as file:
                    for array in hand.arrays:
                        np.save(file, array)
            dealt += len(pile)
        return cls(files[:dealt], dealt)

    def window(self, number: int) -> Sequences:
        if isinstance(held := self.windows[number], Sequences):
            return held
        hands, size = [], held.stat().st_size
        with held.open("rb") as file:
            while file.tell() < size:
                hands.append(Sequences(*(np.load(file) for _ in fields(Sequences))))
        return Sequences.join(hands)

    def __iter__(self) -> Iterator[Sequences]:
        return map(self.window, range(len(self.windows)))

    def shuffled(
        self, count: int, rng: np.random.Generator
    ) -> Iterator[tuple[Sequences, np.ndarray]]:
        """One pass, as a window and `count` of its rows at a time. No episode comes twice."""
        left: list[Sequences] = []
        for number in rng.permutation(len(self.windows)):
            window = Sequences.join([*left, self.window(number)])
            order = rng.permutation(len(window))
            whole = len(order) - len(order) % count
            for first in range(0, whole, count):
                yield window, order[first : first + count]
            left = [window.take(order[whole:])]

    def endless(
        self, count: int, rng: np.random.Generator
    ) -> Iterator[tuple[Sequences, np.ndarray]]:
        while True:
            yield from self.filled(count, rng)

    def filled(
        self, count: int, rng: np.random.Generator
    ) -> Iterator[tuple[Sequences, np.ndarray]]:
        """One pass, in which a window's last rows are made up to `count` with its first."""
        for window in map(self.window, rng.permutation(len(self.windows))):
            shape = math.ceil(len(window) / count), count
            yield from ((window, rows) for rows in np.resize(rng.permutation(len(window)), shape))


@dataclass(frozen=True)
class Rounds(Corpus):
    """More sequences than should lie on the disk at once. `windows` are the first round's."""

    spool: Callable[[int], Corpus]
    """Gives a round by its number, in place of the one before."""
    rounds: int

    def filled(
        self, count: int, rng: np.random.Generator
    ) -> Iterator[tuple[Sequences, np.ndarray]]:
        for number in range(self.rounds):
            yield from self.spool(number).filled(count, rng)


def _piles(parts: Iterable[Sequences], least_bytes: int) -> Iterator[Sequences]:
    """Small parts joined, so that a window's file gets few, large writes."""
    waiting, size = [], 0
    for part in parts:
        waiting.append(part)
        if (size := size + part.frames.nbytes) >= least_bytes:
            yield Sequences.join(waiting)
            waiting, size = [], 0
    if waiting:
        yield Sequences.join(waiting)
