"""Whether settings, policies or a game contradict the episodes that a study stores."""

from collections.abc import Iterator

import numpy as np

from bte.fingerprints import tracer
from bte.games.base import Game
from bte.rollout.loop import line_up_of, max_episodes, roll_out
from bte.rollout.replay import Logged
from bte.seeding import RANDOM_SCHEME
from bte_pipelines.engine.inputs import stored_policy
from bte_pipelines.sources.rollouts.policies import Member, Roster
from bte_pipelines.tables.episodes import frames, logged
from bte_schemas.config import PipelineConfig
from bte_schemas.record import ROLES, CodeRecord, PolicyRecord, StudyRecord
from bte_storage import Study

_MOST_REPLAYED = 1000
_ROUNDING = 0.01
"""The share of episodes that another kind of processor may play otherwise."""


def contradictions(
    study: Study, before: StudyRecord, config: PipelineConfig, game: Game, roster: Roster
) -> Iterator[str]:
    """The differences that matter. Each completes "The study was made with"."""
    for what, old, new in (
        ("game", before.config.game, config.game),
        ("seed", before.config.seed, config.seed),
        ("random scheme", before.random_scheme, RANDOM_SCHEME),
    ):
        if old != new:
            yield f"{what} {old}, not {new}"
            return
    if difference := _of_game(study, before, game, roster):
        yield difference
        return
    for role, members in roster.items():
        for name, member in members.items():
            if not (stored := before.policies[role].get(name)):
                continue
            who = f"teammate {name!r}" if role == "teammates" else f"the best response to {name!r}"
            if not member.policy:
                if stored.source != member.source:
                    yield f"{stored.source!r} as {who}, not one {member.source}"
            elif member.policy.digest() != stored.digest:
                what = _of_policy(member, stored)
                if what or not _plays_as_stored(study, before, game, roster, name):
                    yield f"other {what or 'weights'} for {who}"


def _of_game(study: Study, before: StudyRecord, game: Game, roster: Roster) -> str:
    if not game.facts:
        same = before.game_version == game.version
        return "" if same else f"{game.name} at version {before.game_version}, not {game.version}"
    if before.game_version != game.version:
        return f"other source code for {game.name}"
    stored = before.user_game.code if before.user_game else None
    if stored == game.facts.code:
        return ""
    if _comparable(stored):
        return f"other data for {game.name}"
    names = before.policies["teammates"].keys() & roster["teammates"].keys()
    if all(_plays_as_stored(study, before, game, roster, name) for name in sorted(names)[:3]):
        return ""
    return f"a version of {game.name}, or of a policy, that played otherwise"


def _of_policy(member: Member, stored: PolicyRecord) -> str:
    """What differs, or "" if only playing it can tell."""
    assert member.policy
    kinds = member.policy.kind, stored.kind
    if kinds[0] != kinds[1] and len({kind.partition("+")[0] for kind in kinds}) == 1:
        return "sampling or activation"
    if not member.code:
        return "weights"
    if not stored.code:
        return "" if member.format_2_digest == stored.digest else "source code or weights"
    if member.code.source != stored.code.source:
        return "source code"
    return "weights" if _comparable(stored.code) else ""


def _comparable(stored: CodeRecord | None) -> bool:
    return bool(stored and stored.tracer == tracer())


def _plays_as_stored(
    study: Study, before: StudyRecord, game: Game, roster: Roster, name: str
) -> bool:
    """An episode is a function of its name, so the same code must give the stored ones again."""
    shards = [s for s in study.shards(before) if s.teammate == s.partner == name]
    teammate, partner = (
        roster[role][name].policy or stored_policy(study, before, role, name) for role in ROLES
    )
    if not (shards and teammate and partner):
        return True
    columns = ["start_key", "length", "terminated", "episode_return", "obs", "actions"]
    rows = study.read_shard(max(shards, key=lambda shard: len(shard.indices)), columns)
    rows = rows.slice(0, min(_MOST_REPLAYED, max_episodes(game)))
    if (
        before.obs.names != list(game.obs_names)
        or max(rows["length"].to_pylist()) > game.time_limit
    ):
        return False
    then = logged(rows, game)
    played = roll_out(game, line_up_of(game, teammate, partner), then.start_keys)
    now = Logged.of(game, then.start_keys, played.lengths, played.actions)
    first = frames(rows["obs"].combine_chunks(), before.obs)[then.lengths.cumsum() - then.lengths]
    same = (
        (then.actions == now.actions).all((1, 2))
        & (then.lengths == now.lengths)
        & (rows["terminated"].to_numpy() == played.terminated)
        & np.isclose(rows["episode_return"].to_numpy(), played.returns, 1e-3, 1e-5)
        & np.isclose(first, played.obs[played.offsets[:-1]], 1e-4, 1e-5).all(1)
    )
    return bool(1 - same.mean() <= _ROUNDING)
