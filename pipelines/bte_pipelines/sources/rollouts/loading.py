"""Loading what an entry names, for the seats that it will fill."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bte.fingerprints import combined
from bte.games.base import Game
from bte.policies.catalogue import bundled_policies
from bte.policies.loading import Loaded, UnfitError, load_function, load_onnx
from bte.policies.policy import Policy, load_mlp
from bte.policies.recall import Origin
from bte_pipelines.config.entries import is_weights_file
from bte_pipelines.config.jaxaht.heldout import HeldOut
from bte_pipelines.progress import say
from bte_schemas.config import PipelineConfig, PolicySource, is_given, is_reference, sources_in
from bte_schemas.errors import InputError, suggest
from bte_schemas.record import CodeRecord, PolicyRecord, Role

MAX_WEIGHTS_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Member:
    policy: Policy | None
    """None if it has yet to be trained."""
    source: str
    """Its name or file, or how the study trains it."""
    code: CodeRecord | None = None
    gives_chances: bool = True
    format_2_digest: str | None = None

    def record(self) -> PolicyRecord:
        assert self.policy
        return PolicyRecord(
            kind=self.policy.kind,
            digest=self.policy.digest(),
            source=self.source,
            code=self.code,
            args=json.loads(self.policy.args or "null"),
            gives_chances=self.gives_chances,
        )


def player_name(role: Role, name: str) -> str:
    if role == "best_responses":
        return f"the best response to {name!r}"
    return f"{role.removesuffix('s')} {name!r}"


@contextmanager
def refusing(who: str, game: Game, seats: Sequence[int]) -> Iterator[None]:
    try:
        yield
    except UnfitError as error:
        seat, differ = game.seating[error.seat], len({game.seating[at] for at in seats}) > 1
        where = f" in the seat of {seat.name}" * (len(set(game.seating)) > 1)
        remedy = " It fills seats that differ, so name a policy for each, or other `partners`."
        raise InputError(
            f"{who[0].upper()}{who[1:]} cannot play{where}: this policy {error}.{remedy * differ}"
        ) from error.__cause__


@dataclass(frozen=True)
class Loader:
    config: PipelineConfig
    game: Game

    @cached_property
    def bundled(self) -> dict[str, Policy]:
        return bundled_policies(self.game)

    @cached_property
    def held_out(self) -> HeldOut | None:
        return HeldOut(self.config.jaxaht) if self.config.jaxaht else None

    def load(
        self,
        who: str,
        source: PolicySource,
        seats: Sequence[int],
        args: Mapping[str, object] | None = None,
    ) -> Member:
        try:
            keywords = None if args is None else json.dumps(args, sort_keys=True)
        except TypeError as error:
            raise InputError(f"The args of {who} must be plain values. {error}.") from None
        named = ", ".join("a Python object" if is_given(s) else s for s in sources_in(source))
        if isinstance(source, str):
            with refusing(f"{who} ({named})", self.game, seats):
                policy, *facts = loaded = self._one(source, seats, keywords)
            if not loaded.repeats:
                say(
                    "note",
                    f"For {who}, bte cannot seed what it draws from, so its episodes do not "
                    "repeat. Return its chances, and bte draws.",
                )
            return Member(policy, named, *facts[:3])  # type: ignore[arg-type]
        by_seat, each = self._by_seat(who, source, seats), {}
        for seat in seats:
            with refusing(who, self.game, [seat]):
                each[seat] = self._one(by_seat[seat], [seat], keywords)
        policies = [each[seat].policy if seat in each else None for seat in range(self.game.seats)]
        others = [one.policy.digest() for one in each.values() if not one.code]
        return Member(
            Policy.by_seat(policies, self.config.code, keywords),
            named,
            combined([one.code for one in each.values() if one.code], others),
            all(one.gives_chances for one in each.values()),
        )

    def _by_seat(
        self, who: str, source: list[str] | dict[str, str], seats: Sequence[int]
    ) -> dict[int, str]:
        """A list is in the game's order, and has every seat or only those that it fills."""
        seating = self.game.seating
        if isinstance(source, list):
            listed = range(len(seating)) if len(source) == len(seating) else seats
            places = sorted(seating[seat].place for seat in listed)
            if len(source) != len(places):
                raise InputError(
                    f"For {who}, list a policy for each seat that it fills: {len(seats)} in all."
                )
            source = dict(zip(map(str, places), source, strict=True))
        known = {key: at for at, s in enumerate(seating) for key in (s.name, str(s.place))}
        for key in sorted(source.keys() - known.keys()):
            raise InputError(f"For {who}, the game has no seat {key!r}. {suggest(key, known)}")
        by_seat = {known[key]: policy for key, policy in source.items()}
        for seat in sorted(set(seats) - by_seat.keys()):
            raise InputError(f"For {who}, name a policy for the seat of {seating[seat].name} too.")
        return by_seat

    def _one(self, source: str, seats: Sequence[int], args: str | None) -> Loaded:
        held_out = self.held_out
        entries = {**held_out.teammates, **held_out.best_responses} if held_out else {}
        if held_out and source in entries:
            return Loaded(held_out.load(entries[source], self.game))
        if is_weights_file(source):
            return self._file(Path(source), seats)
        if is_reference(source):
            return load_function(Origin(source, self.config.code, args), self.game, seats)
        if source not in self.bundled:
            game = "this game" if self.game.facts else self.game.name
            own = " A function of your own is named as module:function." * bool(self.game.facts)
            if Path(source).suffix in (".pt", ".pth", ".zip", ".pkl", ".ckpt"):
                own = (
                    " A checkpoint needs a function that loads it: name that as module:function, "
                    "with the file in its `args`."
                )
            raise InputError(
                f"Unknown {'policy' if seats[0] else 'teammate'} "
                f"{source[:100]!r} for {game}. {suggest(source, [*entries, *self.bundled])}{own}"
            )
        return Loaded(self.bundled[source])

    def _file(self, path: Path, seats: Sequence[int]) -> Loaded:
        if not path.is_file():
            raise InputError(f"There is no weights file {path}. Check the path.")
        if path.stat().st_size > MAX_WEIGHTS_BYTES:
            raise InputError(
                f"{path} is over the limit of {MAX_WEIGHTS_BYTES >> 20} MiB for weights."
            )
        if path.suffix.lower() == ".onnx":
            return load_onnx(path, self.game, seats)
        policies = [load_mlp(path.read_bytes(), self.game, str(path), seat) for seat in seats]
        return Loaded(policies[0])
