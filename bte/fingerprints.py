"""What a user's traced function computes, as a hash that covers every number it was given."""

import hashlib
import importlib.metadata
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import cache
from typing import Any

import jax
import numpy as np

from bte_schemas.record import CodeRecord

_SCHEME = 2
"""Raise it when a change in `bte` alters what is traced, or how it is hashed."""
_TRACED_LIBRARIES = ("jax", "flax", "jaxmarl", "jumanji")
_IGNORED = {"precision", "name"}
"""A GPU worker sets the precision of products for itself."""


PYTHON = "python"
"""The tracer of code that is not traced."""


def summaries(rows: np.ndarray) -> np.ndarray:
    """One number for each row, which almost any change to it moves."""
    return np.asarray(rows.astype(float) @ (1.5 + np.sin(np.arange(rows.shape[1]) + 1.0)))


def code_record(source: str, traced: object, *more: np.ndarray) -> CodeRecord:
    return CodeRecord(
        source=source, program=_hash(_value(traced), *map(_array, more)), tracer=tracer()
    )


def combined(records: Sequence[CodeRecord], others: Sequence[str]) -> CodeRecord | None:
    """One record for a policy in each seat. `others` are the digests of those that are no code."""
    if not records:
        return None
    return CodeRecord(
        source=_hash(*(record.source for record in records)),
        program=_hash(*(record.program for record in records), *others),
        tracer=min(record.tracer for record in records),
        answers=tuple(answer for record in records for answer in record.answers),
    )


@cache
def tracer() -> str:
    """Two programs' hashes can be compared only if this was the same for both."""
    return " ".join([str(_SCHEME), *map(importlib.metadata.version, _TRACED_LIBRARIES)])


def calls_back(traced: object) -> bool:
    """Whether part of it runs in Python, where its numbers are hidden from the trace."""
    return any("callback" in equation.primitive.name for equation in _equations(traced))


def _equations(value: object) -> Iterator[Any]:
    for equation in getattr(value, "eqns", ()):
        yield equation
        yield from _equations(list(equation.params.values()))
    for item in value if isinstance(value, list | tuple) else ():
        yield from _equations(item)


def _program(traced: Any) -> str:
    """A program's hash by its flow of data, so the order of independent steps does not count."""
    jaxpr = getattr(traced, "jaxpr", traced)
    known = {var: _hash(place, var.aval.str_short()) for place, var in enumerate(jaxpr.invars)}
    known |= {var: _hash(place) for place, var in enumerate(jaxpr.constvars)}
    known |= zip(jaxpr.constvars, map(_array, getattr(traced, "consts", ())), strict=False)

    def of(atom: Any) -> str:
        return _array(atom.val) if hasattr(atom, "val") else known[atom]

    for step in jaxpr.eqns:
        settings = [(k, _value(v)) for k, v in sorted(step.params.items()) if k not in _IGNORED]
        whole = _hash(step.primitive.name, settings, *map(of, step.invars))
        known |= {var: _hash(whole, place) for place, var in enumerate(step.outvars)}
    return _hash(*map(of, jaxpr.outvars))


def _value(value: Any) -> str:
    if hasattr(value, "eqns"):
        return _program(value)
    if isinstance(value, list | tuple):
        return _hash(*map(_value, value))
    if isinstance(value, np.ndarray | jax.Array):
        return _array(value)
    # The text of anything else can hold an address in memory.
    return str(value) if isinstance(value, int | float | str | np.generic | np.dtype | Enum) else ""


def _array(value: Any) -> str:
    if jax.dtypes.issubdtype(getattr(value, "dtype", np.dtype(int)), jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    return _hash(array.dtype, array.shape, hashlib.sha256(array.tobytes()).hexdigest())


def _hash(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
