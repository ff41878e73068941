"""Whether settings, policies or a game contradict the episodes that a study stores."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bte.fingerprints import PYTHON, tracer
from bte.games.base import TEAMMATE, Game
from bte.policies.policy import Policy
from bte.rollout.loop import max_episodes
from bte.rollout.play import line_up_of, play
from bte.rollout.replay import Logged
from bte.seeding import RANDOM_SCHEME
from bte_pipelines.engine.inputs import stored_policy
from bte_pipelines.sources.rollouts.loading import Member, player_name
from bte_pipelines.sources.rollouts.policies import Roster
from bte_pipelines.tables.episodes import frames, logged, logged_columns
from bte_schemas.config import PipelineConfig, is_given
from bte_schemas.errors import InputError
from bte_schemas.record import CodeRecord, PolicyRecord, Role, StudyRecord
from bte_storage import Shard, Study

_FEWEST_REPLAYED, _MOST_REPLAYED = 32, 1000
_ROUNDING = 0.01
"""The share of episodes that another kind of processor may play otherwise."""


_PARTNERS = {"partners": "a list", None: "none"}


def contradictions(
    study: Study, before: StudyRecord, config: PipelineConfig, game: Game, roster: Roster
) -> Iterator[str]:
    """The differences that matter. Each completes "The study was made with"."""
    for what, old, new in _terms(before, config, game, roster):
        if old != new:
            yield f"{what} {old}, not {new}"
            return
    replays = _Replays(study, before, game, roster)
    if difference := _of_game(before, game, replays):
        yield difference
        return
    for role, members in roster.members.items():
        for name, member in members.items():
            if not (stored := before.policies[role].get(name)):
                continue
            who = player_name(role, name)
            if not member.policy:
                if stored.source != member.source:
                    yield f"{stored.source!r} as {who}, not one {member.source}"
            elif _has_changed(member, stored) and not (member.code and replays.mended):
                what = _of_policy(member, stored)
                if what or not replays.agree_for(role, name):
                    yield f"other {what or 'weights'} for {who}"


def _terms(
    before: StudyRecord, config: PipelineConfig, game: Game, roster: Roster
) -> Iterator[tuple[str, object, object]]:
    yield "game", before.config.game, config.game
    yield "seed", before.config.seed, config.seed
    yield "random scheme", before.random_scheme, RANDOM_SCHEME
    then, now = before.user_game, game.facts
    seat = then.seats[TEAMMATE].place if then and then.seats else int(before.config.seat)
    yield "seat", seat, game.seating[TEAMMATE].place
    kinds = (_PARTNERS.get(role, role) for role in (before.partner_role, roster.partner_role))
    yield "partners:", next(kinds), next(kinds)
    if then and now:
        yield "time_limit", then.time_limit, now.time_limit
        yield "reward:", then.reward, now.reward


def _of_game(before: StudyRecord, game: Game, replays: "_Replays") -> str:
    if not game.facts:
        same = before.game_version == game.version
        return "" if same else f"{game.name} at version {before.game_version}, not {game.version}"
    name, stored = "the game" if is_given(game.name) else game.name, before.user_game
    if before.game_version != game.version:
        return "" if replays.mended else f"other source code for {name}"
    if stored and stored.seats not in ((), game.facts.seats):
        return f"other seats in {name}"
    if stored and stored.code.matches(game.facts.code):
        return ""
    if stored and _comparable(stored.code):
        return "" if replays.mended else f"other data for {name}"
    names = before.policies["teammates"].keys() & replays.roster.members["teammates"].keys()
    if all(replays.agree_for("teammates", name) for name in sorted(names)[:3]):
        return ""
    return f"a version of {name}, or of a policy, that played otherwise"


def _has_changed(member: Member, stored: PolicyRecord) -> bool:
    assert member.policy
    hidden = member.code and stored.code and not member.code.answers_as(stored.code)
    return bool(hidden) or member.policy.digest() != stored.digest


def _of_policy(member: Member, stored: PolicyRecord) -> str:
    """What differs, or "" if only playing it can tell."""
    assert member.policy
    kinds = member.policy.kind, stored.kind
    if not member.code:
        options = kinds[0] != kinds[1] and len({kind.partition("+")[0] for kind in kinds}) == 1
        return "sampling or activation" if options else "weights"
    if not stored.code:
        return "" if member.format_2_digest == stored.digest else "source code or weights"
    if member.code.source != stored.code.source:
        return "source code"
    return "weights" if _comparable(stored.code) else ""


def _comparable(stored: CodeRecord) -> bool:
    return stored.tracer in (tracer(), PYTHON)


@dataclass(frozen=True)
class _Replays:
    """An episode is a function of its name, so the same code must give the stored ones again."""

    study: Study
    before: StudyRecord
    game: Game
    roster: Roster

    @cached_property
    def mended(self) -> bool:
        """Whether code that stopped the last run was changed only where it had not yet played."""
        if not self.before.failed_in_user_code:
            return False
        each = max(4 * _MOST_REPLAYED // max(len(self._largest), 1), _FEWEST_REPLAYED)
        try:
            return all(self._share_otherwise(shard, each) == 0 for shard in self._largest)
        except InputError:
            return False

    def agree_for(self, role: Role, name: str) -> bool:
        own = [
            s for s in self._largest if (s.teammate if role == "teammates" else s.partner) == name
        ]
        own.sort(key=lambda shard: shard.teammate != shard.partner)
        return all(self._share_otherwise(shard, _MOST_REPLAYED) <= _ROUNDING for shard in own[:1])

    @cached_property
    def _largest(self) -> list[Shard]:
        """A shard of each pair."""
        shards = sorted(self.study.shards(self.before), key=lambda shard: len(shard.indices))
        return list({(shard.teammate, shard.partner): shard for shard in shards}.values())

    def _policy(self, role: Role | None, name: str) -> Policy | None:
        member = role and self.roster.members[role].get(name)
        return (member and member.policy) or (
            role and stored_policy(self.study, self.before, role, name)
        )

    def _share_otherwise(self, shard: Shard, most: int) -> float:
        game, layout, role = self.game, self.before.obs, self.before.partner_role
        teammate, partner = (
            self._policy("teammates", shard.teammate),
            self._policy(role, shard.partner),
        )
        if not teammate or (role and not partner):
            return 0
        columns = {"terminated", "episode_return", "obs", *logged_columns(game)}
        rows = self.study.read_shard(shard, sorted(columns)).slice(0, min(most, max_episodes(game)))
        if (
            layout.names != list(filter(None, game.obs_names))
            or max(rows["length"].to_pylist()) > game.time_limit
        ):
            return 1
        then = logged(rows, game)
        played = play(game, line_up_of(game, teammate, partner), then.start_keys)
        now = Logged.of(game, then.start_keys, played.lengths, played.actions)
        first = frames(rows["obs"].combine_chunks(), layout)[then.lengths.cumsum() - then.lengths]
        actions = np.isclose(then.actions, now.actions, 1e-4, 1e-5, equal_nan=True)
        same = (
            actions.reshape(len(rows), -1).all(1)
            & (then.lengths == now.lengths)
            & (rows["terminated"].to_numpy() == played.terminated)
            & np.isclose(rows["episode_return"].to_numpy(), played.returns, 1e-3, 1e-5)
            & np.isclose(first, played.obs[played.offsets[:-1], : first.shape[1]], 1e-4, 1e-5).all(
                1
            )
        )
        return float(1 - same.mean())
