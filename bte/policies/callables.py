"""Users' functions, PyTorch modules and Stable-Baselines3 models, as functions of NumPy arrays."""

import copy
import inspect
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from bte.games.spaces import Observation
from bte.holdings import is_torch
from bte.policies.base import Memory

MASK_NAME = re.compile("mask|legal|avail", re.IGNORECASE)


@dataclass(frozen=True)
class Callee:
    function: Callable[..., Any]
    """Of (obs, legal), and of the memory if it has one."""
    fresh_memory: Callable[[], Memory] | None = None
    is_network: bool = False
    """Whether it can give logits, and its chances of illegal actions are always dropped."""
    takes_mask: bool = True
    batched: bool | None = None
    """What the user says of whether it takes many observations at once."""


def weights_of(policy: Any) -> object:
    """A Stable-Baselines3 model also holds its training: a clock, a buffer and an environment."""
    return getattr(policy, "policy", policy) if _is_stable_baselines(policy) else policy


def unusable(policy: Any) -> str:
    """What is plain from its shape, as the end of a sentence about it."""
    if isinstance(policy, type):
        return "is a class. Add `args: {}`, so that it is called to make the policy"
    if not is_torch(policy, "nn.Module") or _is_stable_baselines(policy):
        return ""
    if type(policy).forward is sys.modules["torch"].nn.Module.forward:
        return "has no `forward`. Name its actor, or a function that calls it"
    recurrent = any(
        is_torch(m, "nn.RNNBase") or is_torch(m, "nn.RNNCellBase") for m in policy.modules()
    )
    if recurrent and not (hasattr(policy, "fresh_memory") or hasattr(policy.forward, "schema")):
        _, *more = inspect.signature(policy.forward).parameters
        for name in (name for name in more if not MASK_NAME.search(name)):
            return (
                f"is recurrent, and would never be given its `{name}`. Set its fresh_memory to "
                "the first, or to None, and return (answer, memory)"
            )
    return ""


def callee_of(policy: Any) -> Callee:
    if _is_stable_baselines(policy):
        return _stable_baselines(weights_of(policy).to("cpu").eval())  # type: ignore[attr-defined]
    fresh = None
    if hasattr(policy, "fresh_memory"):
        start = policy.fresh_memory
        fresh = start if callable(start) else partial(copy.deepcopy, start)
    module, batched = is_torch(policy, "nn.Module"), getattr(policy, "batched", None)
    takes_mask = _takes_mask(policy.forward if module else policy, bool(fresh), module)
    function = _on_tensors(policy.cpu().eval()) if module else policy
    if not takes_mask:
        function = partial(_without_mask, function)
    return Callee(function, fresh, module, takes_mask, batched)


def _without_mask(
    function: Callable[..., Any], obs: Observation, _: object, *memory: Memory
) -> Any:
    return function(obs, *memory)


def _takes_mask(function: Any, has_memory: bool, is_module: bool) -> bool:
    if schema := getattr(function, "schema", None):  # TorchScript's, with `self` first.
        return len(schema.arguments) > 2 + has_memory
    given = list(inspect.signature(function).parameters.values())
    if any(p.kind == p.VAR_POSITIONAL for p in given):
        return not is_module
    given = [p for p in given if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]
    if len(given) < 2 + has_memory:
        return False
    # A module's optional second argument is more often a state or a flag.
    return (
        not is_module or given[1].default is given[1].empty or bool(MASK_NAME.search(given[1].name))
    )


def _on_tensors(module: Any) -> Callable[..., Any]:
    torch = sys.modules["torch"]
    dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), torch.float32)

    def tensor(array: np.ndarray) -> object:
        return torch.as_tensor(array, dtype=None if array.dtype == bool else dtype)

    def call(obs: Observation, *more: Any) -> Any:
        more = tuple(torch.as_tensor(x) if isinstance(x, np.ndarray) else x for x in more)
        return module(jax.tree.map(tensor, obs), *more)

    return call


def _is_stable_baselines(policy: object) -> bool:
    return any(kind.__module__.startswith("stable_baselines3.") for kind in type(policy).__mro__)


def _stable_baselines(policy: Any) -> Callee:
    def chances(obs: Observation, legal: np.ndarray) -> Any:
        return policy.get_distribution(policy.obs_to_tensor(obs)[0]).distribution.probs

    def recurrent(obs: Observation, legal: np.ndarray, state: Memory) -> Any:
        return policy.predict(obs, state, deterministic=False)

    if hasattr(policy, "lstm_actor"):
        return Callee(recurrent, lambda: None, is_network=True)
    if hasattr(policy, "get_distribution") and type(policy.action_space).__name__ == "Discrete":
        return Callee(chances, is_network=True)
    return Callee(lambda obs, legal: policy.predict(obs, deterministic=False)[0], is_network=True)


def as_numbers(answer: Any) -> np.ndarray:
    """Of several results, such as logits and a value, the first."""
    if type(answer) is np.ndarray:
        return answer
    if isinstance(answer, tuple) and not (answer and all(map(np.isscalar, answer))):
        return as_numbers(answer[0])
    if is_torch(answer, "distributions.Distribution"):
        answer = answer.probs if is_torch(answer, "distributions.Categorical") else answer.sample()
    return np.asarray(answer.detach().cpu() if is_torch(answer, "Tensor") else answer)
