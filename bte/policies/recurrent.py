"""JaxAHT's recurrent actors. Parameters keep its names, and its critics are left out."""

from dataclasses import dataclass
from functools import partial
from itertools import count, takewhile

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bte.policies.base import Params, PolicyInput
from bte.policies.mlp import ACTIVATIONS, mask_logits

GRU_CELL = "ScannedRNN_0/GRUCell_1"
CLONED_INPUTS = 24
"""One network plays both sizes of LBF, and the smaller one's observation is padded."""
_LSTM_CELL = "OptimizedLSTMCell_0"


def dense(params: Params, name: str, inputs: Float[Array, "inputs"]) -> Float[Array, "outputs"]:
    return inputs @ params[f"{name}/kernel"] + params.get(f"{name}/bias", 0)


def numbered(params: Params, pattern: str, leaf: str) -> list[str]:
    """The names that `pattern` gives for 0, 1, ... for as long as they have that leaf."""
    return list(takewhile(lambda name: f"{name}/{leaf}" in params, map(pattern.format, count())))


@dataclass(frozen=True)
class Gru:
    width: int
    activation: str = "tanh"
    draws: int = 1

    def fresh_memory(self) -> Float[Array, "width"]:
        return jnp.zeros(self.width)

    def act(
        self, params: Params, memory: Float[Array, "width"], given: PolicyInput
    ) -> tuple[Float[Array, "actions"], Float[Array, "width"]]:
        activate = ACTIVATIONS[self.activation]
        seen = activate(dense(params, "Dense_0", given.obs.astype(jnp.float32)))
        now = {gate: dense(params, f"{GRU_CELL}/i{gate}", seen) for gate in "rzn"}
        past = {gate: dense(params, f"{GRU_CELL}/h{gate}", memory) for gate in "rzn"}
        reset, keep = (jax.nn.sigmoid(now[gate] + past[gate]) for gate in "rz")
        memory = (1 - keep) * jnp.tanh(now["n"] + reset * past["n"]) + keep * memory
        logits = dense(params, "Dense_2", activate(dense(params, "Dense_1", memory)))
        return jax.nn.softmax(mask_logits(logits, given.legal)), memory


@dataclass(frozen=True)
class ClonedLstm:
    """The human proxy of LBF."""

    width: int
    draws: int = 1

    @classmethod
    def fitting(cls, params: Params) -> "ClonedLstm":
        return cls(len(params[f"{_LSTM_CELL}/hi/kernel"]))

    def fresh_memory(self) -> tuple[Array, Array]:
        return jnp.zeros(self.width), jnp.zeros(self.width)

    def act(
        self, params: Params, memory: tuple[Array, Array], given: PolicyInput
    ) -> tuple[Float[Array, "actions"], tuple[Array, Array]]:
        obs = jnp.pad(given.obs.astype(jnp.float32), (0, CLONED_INPUTS - len(given.obs)))
        seen = _layer_norm(params, "LayerNorm_0", jax.nn.gelu(dense(params, "Dense_0", obs)))
        write, forget, value, read = (
            dense(params, f"{_LSTM_CELL}/i{gate}", seen)
            + dense(params, f"{_LSTM_CELL}/h{gate}", memory[1])
            for gate in "ifgo"
        )
        cell = jax.nn.sigmoid(forget) * memory[0] + jax.nn.sigmoid(write) * jnp.tanh(value)
        hidden = jax.nn.sigmoid(read) * jnp.tanh(cell)
        logits = dense(params, "Dense_2", jax.nn.gelu(dense(params, "Dense_1", hidden)))
        return jax.nn.softmax(mask_logits(logits, given.legal)), (cell, hidden)


def _layer_norm(params: Params, name: str, values: Array) -> Array:
    standard = jax.nn.standardize(values, epsilon=1e-6)
    return standard * params[f"{name}/scale"] + params[f"{name}/bias"]


def discretise(continuous: Params) -> dict[str, np.ndarray]:
    """One S5 layer's `seq` as real matrices, worked out once rather than on every step.

    The state holds the real parts and then the imaginary parts.
    """
    rate = continuous["Lambda_re"].astype(float) + 1j * continuous["Lambda_im"]
    decay = np.exp(rate * np.exp(continuous["log_step"][:, 0].astype(float)))
    write = (((decay - 1) / rate)[:, None] * (continuous["B"] @ [1, 1j])).T
    read = 2 * (continuous["C"] @ [1, 1j]).T
    real = {
        "decay": np.stack([decay.real, decay.imag]),
        "write/kernel": np.hstack([write.real, write.imag]),
        "read/kernel": np.vstack([read.real, -read.imag]),
        "skip": continuous["D"],
    }
    return {name: np.ascontiguousarray(array, np.float32) for name, array in real.items()}


@dataclass(frozen=True)
class S5:
    states: tuple[int, ...]
    """How many complex states each layer has."""
    draws: int = 1

    @classmethod
    def fitting(cls, params: Params) -> "S5":
        layers = numbered(params, "s5/layers_{}", "decay")
        return cls(tuple(params[f"{layer}/decay"].shape[1] for layer in layers))

    def fresh_memory(self) -> tuple[Array, ...]:
        return tuple(jnp.zeros(2 * states) for states in self.states)

    def act(
        self, params: Params, memory: tuple[Array, ...], given: PolicyInput
    ) -> tuple[Float[Array, "actions"], tuple[Array, ...]]:
        hidden, states = given.obs.astype(jnp.float32), []
        for name in ("encoder_0", "encoder_1"):
            hidden = jax.nn.leaky_relu(dense(params, name, hidden))
        for index, state in enumerate(memory):
            hidden, state = _s5_layer(params, f"s5/layers_{index}", hidden, state)
            states.append(state)
        for name in numbered(params, "action_body_layers_{}", "kernel"):
            hidden = jax.nn.leaky_relu(dense(params, name, hidden))
        logits = dense(params, "action_decoder", hidden)
        return jax.nn.softmax(mask_logits(logits, given.legal)), tuple(states)


def _s5_layer(params: Params, layer: str, hidden: Array, state: Array) -> tuple[Array, Array]:
    norm = partial(_layer_norm, params, f"{layer}/norm")
    inputs, (a, b), (real, imag) = norm(hidden), params[f"{layer}/decay"], jnp.split(state, 2)
    state = jnp.concatenate([a * real - b * imag, a * imag + b * real])
    state += dense(params, f"{layer}/write", inputs)
    # Upstream applies the same normalisation a second time.
    out = jax.nn.gelu(
        norm(dense(params, f"{layer}/read", state) + params[f"{layer}/skip"] * inputs)
    )
    gate = jax.nn.sigmoid(dense(params, f"{layer}/out2", out))
    return hidden + dense(params, f"{layer}/out1", out) * gate, state
