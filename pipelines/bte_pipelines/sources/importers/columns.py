"""Finding `bte`'s columns among a user's, however they are spelled."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from bte_schemas.errors import InputError
from bte_schemas.tables import ACTION_VALUES, EPISODES, FINAL_OBS

LENGTHS, MASK, TRUNCATED = "lengths", "mask", "truncated"
_SPELLINGS = {
    "obs": ["observations", "observation", "states", "state"],
    LENGTHS: [
        "length",
        "episode_lengths",
        "episode_length",
        "ep_lens",
        "ep_len",
        "seq_lens",
        "seq_len",
        "lens",
    ],
    MASK: ["masks", "valid", "filled", "attention_mask", "padding_mask"],
    "actions": ["action", "acts"],
    ACTION_VALUES.name: ["action_value"],
    "rewards": ["reward", "rews"],
    "terminated": ["terminations", "terminals", "terminal", "dones", "done"],
    TRUNCATED: ["truncations", "timeouts"],
    FINAL_OBS.name: ["final_observation", "terminal_observation", "last_obs"],
    "episode_return": ["episode_returns", "returns", "return", "total_reward", "episode_reward"],
}
_RENAMED_BY_US = ("source_index", "_row")


def our_names(names: Sequence[str], by_step: Collection[str], source: str) -> dict[str, str]:
    """The name under which each column is stored. `by_step` have a value for each step."""
    # A PPO buffer's `returns` are by step, and a `valid` for each episode marks no padding.
    unfit = {"episode_return": set(by_step), MASK: set(names) - set(by_step)}
    plain = {name: "_".join(name.lower().split()) for name in names}
    found: dict[str, str] = {}
    for ours in dict.fromkeys([*_SPELLINGS, *EPISODES.names]):
        for spelling in [ours, *_SPELLINGS.get(ours, [])]:
            taken = {*found, *(unfit.get(ours, ()) if spelling != ours else ())}
            if matching := [n for n in names if plain[n] == spelling and n not in taken]:
                if matching[1:]:
                    raise InputError(
                        f"{source} has columns that differ only in case: {', '.join(matching)}."
                    )
                found[matching[0]] = ours
                break
    if "obs" not in found.values():
        raise InputError(f"{source} has no `obs`. Its columns are: {', '.join(names)}.")
    for name in names:
        # polars would read the last two as patterns.
        if plain[name] in _RENAMED_BY_US or name == "*" or (name[:1], name[-1:]) == ("^", "$"):
            found[name] = giving_way(name, [*names, *found.values()])
    stored: dict[str, str] = {}
    for name in sorted(names, key=lambda name: name not in found):
        # SQL cannot tell two names apart by their case.
        twin = found.get(name, name).lower() in map(str.lower, stored.values())
        stored[name] = (
            giving_way(name, [*names, *stored.values()]) if twin else found.get(name, name)
        )
    return {name: stored[name] for name in names}


def is_scalar(value: object) -> bool:
    plain = value is None or np.isscalar(value) or isinstance(value, Mapping)
    return plain or getattr(value, "ndim", 1) == 0


def giving_way(name: str, taken: Sequence[str]) -> str:
    """Another name for a user's column, whose own is needed."""
    while (name := f"source_{name}").lower() in map(str.lower, [*taken, *_RENAMED_BY_US]):
        pass
    return name
