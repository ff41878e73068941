"""Seeding the random generators that a user's code draws from, so that episodes repeat."""

import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")


class StartAgainError(Exception):
    """The user's code must be called in another way, so what was played so far does not count."""


class _Generator(NamedTuple):
    state: Callable[[], Any]
    restore: Callable[[Any], object]
    seed: Callable[[int], object]


class Generators:
    """The global ones and the code's own. Seeding is slow, so only those in use are seeded."""

    def __init__(self, own: Sequence[object] = ()) -> None:
        torch = sys.modules.get("torch")
        shared = [np.random, random, *([torch.default_generator] if torch else [])]
        self._unused = list(map(_controls, [*shared, *own]))
        self._numbers = {generator: number for number, generator in enumerate(self._unused)}
        self.used: list[_Generator] = []

    def seed(self, seed: int) -> None:
        for generator in self.used:
            # Apart, or two generators of one kind would draw the same numbers.
            generator.seed((seed + 0x9E3779B9 * self._numbers[generator]) % 2**32)

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Start again if an unseeded one is drawn from. All are left as they were found."""
        before = {generator: generator.state() for generator in self._numbers}
        try:
            yield
        finally:
            drawn = [g for g in self._unused if not _same(g.state(), before[g])]
            self._unused = [generator for generator in self._unused if generator not in drawn]
            self.used += drawn
            for generator in self.used:
                generator.restore(before[generator])
        if drawn:
            raise StartAgainError


def _controls(source: Any) -> _Generator:
    if isinstance(source, np.random.Generator):
        bits = source.bit_generator

        def restore(state: object) -> None:
            bits.state = state  # type: ignore[assignment]

        return _Generator(lambda: bits.state, restore, lambda seed: restore(type(bits)(seed).state))
    if hasattr(source, "getstate"):
        return _Generator(source.getstate, source.setstate, source.seed)
    seed = source.manual_seed if hasattr(source, "manual_seed") else source.seed
    return _Generator(source.get_state, source.set_state, seed)


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, dict):
        return all(_same(one[key], other[key]) for key in one)
    if isinstance(one, tuple) and isinstance(one[0], str):
        return all(map(_same, one, other))
    return np.array_equal(one, other) if hasattr(one, "shape") else bool(one == other)


def until_settled(attempt: Callable[[], T]) -> T:
    """Each start rules out one way of calling the code, so this ends."""
    while True:
        try:
            return attempt()
        except StartAgainError:
            continue
