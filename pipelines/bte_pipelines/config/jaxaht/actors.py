"""From an entry of JaxAHT's YAMLs to a policy."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from bte.games.base import Game
from bte.games.overcooked.human_proxy import FEATURES
from bte.games.overcooked.teammates import ScriptedCook
from bte.policies.base import Params, PolicyInput
from bte.policies.mlp import ACTIVATIONS, LAYERS
from bte.policies.policy import Policy
from bte.policies.recurrent import CLONED_INPUTS, GRU_CELL, discretise, numbered
from bte_pipelines.config.jaxaht.checkpoints import restore
from bte_pipelines.config.jaxaht.locations import fetch, locate
from bte_schemas.config import JaxAht
from bte_schemas.errors import InputError, suggest

Fields = Mapping[str, Any]
"""An entry of JaxAHT's YAMLs, as it is written there."""

_FEEDFORWARD = ["mlp", "actor_with_conditional_critic", "actor_with_double_critic"]
_NETWORKS = [*_FEEDFORWARD, "rnn", "s5"]
_ANYWHERE = ["random_agent", "static_agent", "bc_proxy"]
_SCRIPTED = {
    "lbf_sequential": ["seq_agent"],
    "lbf_greedy": ["greedy_agent"],
    "lbf_entitled": ["entitled_agent"],
    "cook": ["independent_agent", "onion_agent", "plate_agent"],
}
"""JaxAHT's actor types, by the family of policies that a game needs for them."""
_ORDERINGS = {
    "lexicographic": "lexi",
    "reverse_lexicographic": "rlexi",
    "column_major": "col",
    "reverse_column_major": "rcol",
    "nearest_agent": "nearest",
    "farthest_agent": "farthest",
}


def load_actor(entry: Fields, index: tuple[int, ...], settings: JaxAht, game: Game) -> Policy:
    known = [*_NETWORKS, *_ANYWHERE, *(k for f in game.families for k in _SCRIPTED.get(f, []))]
    kind = _one_of(entry, "actor_type", known)
    match kind:
        case "seq_agent":
            ordering = _one_of(entry, "ordering_strategy", [*_ORDERINGS], "lexicographic")
            return game.scripted[f"seq_agent_{_ORDERINGS[ordering]}"]
        case "random_agent":  # It ignores which actions are legal.
            return Policy("fixed", {"chances": np.full(game.actions, 1 / game.actions, np.float32)})
        case "static_agent":
            return Policy("fixed", {"chances": np.eye(game.actions, dtype=np.float32)[game.wait]})
        case "greedy_agent":
            rules = [n.removeprefix("greedy_") for n in game.scripted if n.startswith("greedy_")]
            return game.scripted[f"greedy_{_one_of(entry, 'heuristic', rules, 'closest_self')}"]
        case "entitled_agent":
            return game.scripted[kind]
        case "independent_agent" | "onion_agent" | "plate_agent":
            return _cook(kind, entry)
    if not isinstance(entry.get("path"), str):
        raise InputError("it has no `path`")
    folder = fetch(locate(entry["path"], settings))
    try:
        if kind == "bc_proxy" and "human_proxy" not in game.families:
            policy = _foraging_proxy(folder, _takes_likeliest(entry, settings))
        elif kind == "bc_proxy":
            leaves = restore(folder / str(entry.get("run_id", 0)), "params")["params"]
            policy = Policy("human_proxy", _as_mlp(leaves))
        else:
            policy = _network(kind, _member(_stack(folder, entry), index), entry, settings)
        _check(policy, game)
    except (KeyError, TypeError, IndexError) as error:
        raise InputError(f"{folder} does not hold a {kind} actor ({error!r})") from error
    return policy


def every_index(entry: Fields, settings: JaxAht) -> list[tuple[int, ...]]:
    """What a null `idx_list` means. A checkpoint that cannot be read says so if it is played."""
    if entry.get("actor_type") in _NETWORKS and isinstance(entry.get("path"), str):
        with suppress(InputError):
            return list(np.ndindex(_shape(_stack(fetch(locate(entry["path"], settings)), entry))))
    return [()]


def _stack(folder: Path, entry: Fields) -> Params:
    key = str(entry.get("ckpt_key") or "checkpoints")
    return restore(folder, key)[key]


def _shape(leaves: Params) -> tuple[int, ...]:
    return next((leaf.shape[:-2] for name, leaf in leaves.items() if name.endswith("kernel")), ())


def _takes_likeliest(entry: Fields, settings: JaxAht) -> bool:
    """JaxAHT reads YAML 1.1, in which `no` is false."""
    asked = str(entry.get("test_mode")).lower() in ("true", "yes", "on", "1")
    return asked and not settings.always_sample


def _foraging_proxy(folder: Path, likeliest: bool) -> Policy:
    if not (file := folder / "policy.safetensors").is_file():
        raise InputError(f"there is no {file}, which docs/jaxaht.md says where to get")
    try:
        leaves = safetensors.numpy.load_file(file)
    except SafetensorError as error:
        raise InputError(f"{file} cannot be read ({error})") from None
    params = {name: leaf.astype(np.float32) for name, leaf in leaves.items()}
    return Policy("cloned_lstm" + "+argmax" * likeliest, params)


def _one_of(entry: Fields, key: str, known: list[str], default: str = "") -> str:
    if (value := str(entry.get(key) or default)) not in known:
        raise InputError(f"its {key} is {value!r}. {suggest(value, known)}".rstrip("."))
    return value


def _cook(kind: str, entry: Fields) -> Policy:
    chances = {key: entry.get(key, 0) for key in ("p_onion_on_counter", "p_plate_on_counter")}
    for key, chance in chances.items():
        if not isinstance(chance, int | float) or not 0 <= chance <= 1:
            raise InputError(f"its {key} must be a number from 0 to 1")
    roles = {"onions": kind != "plate_agent", "plates": kind != "onion_agent"}
    return Policy("cook", ScriptedCook.handling(**roles, **chances))


def _member(leaves: Params, index: tuple[int, ...]) -> Params:
    """One policy out of a stack. JaxAHT would silently clamp an index that is too large."""
    stack = _shape(leaves)
    if len(index) != len(stack) or not all(-n <= i < n for i, n in zip(index, stack, strict=True)):
        raise InputError(f"index {list(index)} is out of range for a stack of shape {list(stack)}")
    return {
        name.removeprefix("params/"): np.ascontiguousarray(leaf[index], np.float32)
        for name, leaf in leaves.items()
    }


def _as_mlp(leaves: Params) -> Params:
    return {
        f"{part}{layer}": np.ascontiguousarray(leaves[f"Dense_{layer}/{part}"], np.float32)
        for layer in range(LAYERS)
        for part in ("kernel", "bias")
    }


def _network(kind: str, leaves: Params, entry: Fields, settings: JaxAht) -> Policy:
    activation = _one_of(entry, "ACTIVATION", [*ACTIVATIONS], "tanh")
    options = ["relu"] if activation == "relu" and kind != "s5" else []
    if _takes_likeliest(entry, settings):
        options.append("argmax")
    if kind in _FEEDFORWARD:
        if any(name.startswith(GRU_CELL) for name in leaves):
            raise InputError(f"its actor_type is {kind}, but its checkpoint holds an rnn")
        return Policy("+".join(["mlp", *options]), _as_mlp(leaves))
    if kind == "rnn":
        actor = {k: v for k, v in leaves.items() if not k.startswith(("Dense_3", "Dense_4"))}
        return Policy("+".join(["gru", *options]), actor)
    actor = {
        re.sub(r"^action_body_(?=\d)", "action_body_layers_", name): leaf
        for name, leaf in leaves.items()
        if not name.startswith("value_") and "/seq/" not in name
    }
    for layer in numbered(leaves, "s5/layers_{}", "seq/B"):
        prefix = f"{layer}/seq/"
        continuous = {k.removeprefix(prefix): v for k, v in leaves.items() if k.startswith(prefix)}
        actor |= {f"{layer}/{name}": leaf for name, leaf in discretise(continuous).items()}
    return Policy("+".join(["s5", *options]), actor)


def _check(policy: Policy, game: Game) -> None:
    params, width = policy.params, len(game.obs_names)
    first = params[
        next((k for k in ("kernel0", "Dense_0/kernel") if k in params), "encoder_0/kernel")
    ]
    needed = FEATURES if policy.kind == "human_proxy" else width
    if policy.kind.startswith("cloned_lstm"):
        needed = CLONED_INPUTS
    if len(first) != needed:
        raise InputError(
            f"it takes observations of size {len(first)}, and {game.name} has {needed}"
        )
    if not all(np.isfinite(leaf).all() for leaf in params.values()):
        raise InputError("its weights hold NaN or infinity")
    player = policy.architecture(game)
    given = PolicyInput(np.zeros(width, game.obs_dtype), np.ones(game.actions, bool), np.int32(0))  # type: ignore[arg-type]
    try:
        jax.eval_shape(
            lambda *given: player.act(given[0], player.fresh_memory(), given[1]), params, given
        )
    except ValueError as error:
        raise InputError(f"its layers do not fit {game.name}'s {game.actions} actions") from error
