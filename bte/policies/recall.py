"""Loading a user's policy again, on any worker, as it was when the run began."""

import hashlib
import json
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from bte import user_code
from bte.fingerprints import PYTHON
from bte.games.base import Game
from bte.games.spaces import Seat
from bte.generators import Generators
from bte.holdings import Holdings, holdings_of
from bte.policies.callables import callee_of, weights_of
from bte.policies.python_policy import Form, PythonPolicy
from bte.policies.user_policy import trace
from bte_schemas.config import is_given
from bte_schemas.errors import InputError
from bte_schemas.record import CodeRecord

_KEPT = 512


class Origin(NamedTuple):
    reference: str
    folder: str
    args: str | None = None
    """The factory's keywords, as JSON."""

    def load(self) -> user_code.UserCode:
        return user_code.load(self.reference, self.folder, json.loads(self.args or "null"))

    def holdings(self, code: user_code.UserCode) -> Holdings:
        return holdings_of(weights_of(code.made), with_code=is_given(self.reference))

    def records(self, code: user_code.UserCode) -> list[CodeRecord]:
        """Of plain Python: with all that it holds, with its arrays, and with neither.

        The first counts, unless it differs from load to load, as a time of loading does.
        """
        held, digest = self.holdings(code), hashlib.sha256()
        for part in _contents(json.loads(self.args or "null")):
            digest.update(part)
        programs = [digest.hexdigest()]
        for part in (held.arrays, held.settings):
            digest.update(part.digest())
            programs.insert(0, digest.hexdigest())
        return [CodeRecord(source=code.fingerprint, program=p, tracer=PYTHON) for p in programs]


def _contents(value: object) -> Iterator[bytes]:
    """Arguments as bytes, with a file by what it holds and not by where it is."""
    if isinstance(value, dict | list):
        for item in sorted(value.items()) if isinstance(value, dict) else enumerate(value):
            yield str(item[0]).encode()
            yield from _contents(item[1])
    elif not (isinstance(value, str) and Path(value).is_absolute()):
        yield json.dumps(value).encode()
    elif Path(value).is_file():
        with Path(value).open("rb") as file:
            yield hashlib.file_digest(file, "sha256").digest()


def fingerprint_of(record: CodeRecord) -> str:
    return hashlib.sha256(f"{record.source}{record.program}".encode()).hexdigest()


def python_policy(origin: Origin, code: user_code.UserCode, form: Form) -> PythonPolicy:
    callee, held = callee_of(code.made), origin.holdings(code)
    # A branch on one observation can go wrong on many without failing, and few networks have any.
    batches = held.has_network if callee.batched is None else bool(callee.batched)
    return PythonPolicy(callee, form, Generators(held.generators), batches)


@lru_cache(_KEPT)
def recall_jax(origin: Origin, game: Game, fingerprint: str) -> Any:
    code = origin.load()
    _require(trace(code, game).fingerprint == fingerprint, origin)
    return code.made


@lru_cache(_KEPT)
def recall_python(origin: Origin, fingerprint: str, form: Form, seat: Seat) -> PythonPolicy:
    code = origin.load()
    _require(fingerprint in map(fingerprint_of, origin.records(code)), origin)
    return python_policy(origin, code, form)


def _require(same: bool, origin: Origin) -> None:
    if not same:
        raise InputError(
            f"{origin.reference} in {origin.folder} has other code or weights than this run began "
            "with."
        )
