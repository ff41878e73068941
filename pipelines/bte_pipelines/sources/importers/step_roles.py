"""What each column of a log of steps is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch

import polars as pl

from bte_schemas.errors import InputError, suggest

_ID = r"(_?(id|idx|index|num|number|no|name))?"
_WHO = "(agent_?|player_?|p)"
_USUAL = {
    "episode": [
        f"{word}{_ID}"
        for word in (
            "(episode|ep|eps)",
            "traj(ectory)?",
            "rollout",
            "game",
            "trial",
            "match",
            "run",
        )
    ],
    "step": [f"(time_?)?step{_ID}", "t", f"(frame|tick|turn){_ID}", r"time(_?stamp|_m?s|_sec\w*)?"],
    "agent": [f"{word}{_ID}" for word in ("agent", "player", "seat")],
    "reward": ["(next_)?(rewards?|rew)", "r", rf"(rewards?|rew)_?{_WHO}?\d+|{_WHO}\d+_rewards?"],
    "action": [
        f"(actions?|act){_ID}",
        rf"(actions?|act)_?{_WHO}?\d+|{_WHO}\d+_actions?",
        "actions?_(?!mask|prob|log|val|name|left|count).+",
    ],
    "terminated": ["(next_|is_)?(terminated|terminations?|terminals?)", "(next_|is_)?dones?"],
    "truncated": ["(next_|is_)?(truncated|truncations?|timeouts?)"],
    "split": ["split"],
    "labels": ["teammate|partner", "label|class", "policy(_name|_id)?"],
}
_SEVERAL = {"reward": 2, "action": 1, "labels": 0}
"""From which of its patterns on a role can take several columns."""
_INDEX = re.compile(r"unnamed_\d+(_\d+)?|index|index_level_\d+|")
_RUN = re.compile(f"(seed|run|env|worker){_ID}")
_NAMING = ("episode", "agent", "split", "labels")


def plain(name: str) -> str:
    """`Episode ID`, `episodeId` and `episode_id` are one name."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip()).lower()).strip(
        "_"
    )


@dataclass(frozen=True)
class Asked:
    """The columns that the user named, by option."""

    episode: Sequence[str] = ()
    step: Sequence[str] = ()
    agent: Sequence[str] = ()
    obs: Sequence[str] = ()
    action: Sequence[str] = ()
    reward: Sequence[str] = ()
    labels: Sequence[str] = ()
    group: Sequence[str] = ()

    def is_name(self, column: str) -> bool:
        """Whether its values name things, and are no amounts."""
        named = {*self.episode, *self.agent, *self.labels, *self.group}
        if plain(column) in map(plain, [*self.obs, *self.step, *self.action, *self.reward]):
            return False
        usual = [p for role in _NAMING if not getattr(self, role, ()) for p in _USUAL[role]]
        return plain(column) in map(plain, named) or any(
            re.fullmatch(p, plain(column)) for p in usual
        )


@dataclass
class Roles:
    episode: list[str] = field(default_factory=list)
    step: list[str] = field(default_factory=list)
    agent: list[str] = field(default_factory=list)
    obs: list[str] = field(default_factory=list)
    action: list[str] = field(default_factory=list)
    reward: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    group: list[str] = field(default_factory=list)
    terminated: list[str] = field(default_factory=list)
    truncated: list[str] = field(default_factory=list)
    split: list[str] = field(default_factory=list)
    following: list[str] = field(default_factory=list)
    """The next observation, a column for each of `obs`."""
    other: list[str] = field(default_factory=list)
    """Each is kept if it has one value for each episode."""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for names in vars(self).values() for name in names))


def find_roles(schema: pl.Schema, asked: Asked, source: str) -> Roles:
    roles = Roles(**{role: _named(names, [*schema], source) for role, names in vars(asked).items()})
    for role, patterns in _USUAL.items():
        for rank, pattern in enumerate(() if getattr(roles, role) else patterns):
            found = [
                n
                for n in schema
                if n not in _taken(roles, role) and re.fullmatch(pattern, plain(n))
            ]
            found = [
                n
                for n in found
                if role in _NAMING or role in ("action", "step") or _is_numbers(schema[n])
            ]
            if found[1:] and rank < _SEVERAL.get(role, len(patterns)):
                option = f" Choose with --{role}." if role in vars(asked) else " Remove one."
                raise InputError(f"In {source}, the {role} could be {' or '.join(found)}.{option}")
            if found and (role != "labels" or list(map(plain, found)) != ["partner"]):
                setattr(roles, role, found)
                break
    unused = [name for name in schema if name not in roles.columns]
    by_agent = (
        n for n in unused if "." in n and plain(n.partition(".")[0]) in ("reward", "rewards")
    )
    roles.reward = roles.reward or list(by_agent)
    if roles.episode and not asked.episode:
        # Episodes are often numbered afresh for each of these.
        roles.episode += [name for name in unused if _RUN.fullmatch(plain(name))]
    free = [
        name for name in schema if name not in roles.columns and not _INDEX.fullmatch(plain(name))
    ]
    ahead = {
        plain(name).removeprefix("next_"): name for name in free if plain(name).startswith("next_")
    }
    numbers = [name for name in free if _is_numbers(schema[name])]
    # What comes after the step would give the step away.
    later = [name for key, name in ahead.items() if key in map(plain, schema)]
    roles.obs = roles.obs or [name for name in numbers if name not in later]
    if not roles.obs:
        raise InputError(
            f"{source} has no numbers left to be the observation. "
            f"Its columns are: {', '.join(schema)}."
        )
    for role in ("obs", "reward"):
        for name in (name for name in getattr(roles, role) if not _is_numbers(schema[name])):
            raise InputError(
                f"The column {name!r} of {source} holds no numbers, so it cannot be the {role}."
            )
    if all(plain(name) in ahead for name in roles.obs):
        roles.following = [ahead[plain(name)] for name in roles.obs]
    roles.other = [
        n
        for n in free
        if n not in roles.columns
        and n not in later
        and not schema[n].is_nested()
        and schema[n] != pl.Binary
    ]
    return roles


def _taken(roles: Roles, role: str) -> list[str]:
    """An agent can also be the label, and an episode the group."""
    shared = {*roles.labels, *roles.group} if role in ("episode", "agent") else set()
    return [
        name
        for name in roles.columns
        if name not in shared or name in (*roles.episode, *roles.agent)
    ]


def _named(given: Sequence[str], columns: list[str], source: str) -> list[str]:
    found = []
    for name in given:
        matching = (
            [c for c in columns if c == name]
            or [c for c in columns if fnmatch(c.lower(), name.lower()) or c.startswith(f"{name}.")]
            or [c for c in columns if plain(c) == plain(name)]
        )
        if not matching:
            raise InputError(f"{source} has no column {name[:100]!r}. {suggest(name, columns)}")
        found += matching
    return list(dict.fromkeys(found))


def _is_numbers(kind: pl.DataType) -> bool:
    while isinstance(kind, pl.List | pl.Array):
        kind = kind.inner  # type: ignore[assignment]
    return kind.is_numeric() or kind in (pl.Boolean, pl.Null)
