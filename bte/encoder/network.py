"""The `fast` encoder's model of how each policy acts.

Two layers describe the state, and an LSTM follows the recent steps. A head predicts from these with
weights that are linear in a policy's code, so trying another policy costs one small product.

Naming heads read the memory. Habit heads do not, because a memory soon gives away who is playing
and leaves the code with nothing to say. Their code goes on with a style, which is no teammate's: it
is estimated from one part of a row, and must predict the other.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from bte.encoder.base import Pooled
from bte.encoder.features import clock, faint_clock, generic_features
from bte.encoder.outcomes import Outcome
from bte.encoder.recipes import Recipe
from bte.encoder.targets import by_step, targets
from bte.encoder.task import Task
from bte.encoder.weights import Weights
from bte.encoder.windows import Rows

_MEMORY = 16
_FISHER_STRIDE = 4

Output = Float[Array, "width rows time"]


def rough_product(left: Array, right: Array) -> Array:
    """A product of 16-bit factors: twice as fast, and enough wherever no gradient is taken."""
    return jnp.matmul(
        left.astype("bfloat16"), right.astype("bfloat16"), preferred_element_type="float32"
    )


class Head(NamedTuple):
    inputs: Float[Array, "steps features"]
    outcome: Outcome
    basis: Float[Array, "1+dims width features"]
    """The weights that all share, and then those that each number of a code adds."""

    def outputs(self, codes: Float[Array, "rows dims"]) -> Output:
        """Each equal run of steps under its own code."""
        own = self.basis[0] + jnp.einsum("rd,dof->rof", codes, self.basis[1:])
        return jnp.einsum("rof,rtf->ort", own, self._by_row(len(codes)))

    def log_chance(self, output: Output) -> Float[Array, "rows time"]:
        return self.outcome.shaped(*output.shape[1:]).log_chance(output)

    def under_each(self, codes: Float[Array, "n dims"]) -> Float[Array, "width n steps"]:
        own = self.basis[0] + jnp.einsum("nd,dof->nof", codes, self.basis[1:])
        stacked = own.swapaxes(0, 1).reshape(-1, own.shape[2])
        return rough_product(stacked, self.inputs.T).reshape(own.shape[1], len(codes), -1)

    def slope(
        self, output: Output, parts: Bool[Array, "parts 1 rows time"], dims: slice
    ) -> Float[Array, "parts rows dims"]:
        """The gradient of each part's log-likelihood in these dims of its row's code."""
        # Held fixed, or the model would learn to misfit one part so as to signal to the other.
        misses = jax.grad(lambda at: self.log_chance(at).sum())(jax.lax.stop_gradient(output))
        pulls = jnp.einsum("port,rtf->prof", misses * parts, self._by_row(output.shape[1]))
        return jnp.einsum("prof,dof->prd", pulls, self.basis[1:][dims])

    def shifts(
        self, moves: Float[Array, "parts rows dims"], dims: slice
    ) -> Float[Array, "parts width rows time"]:
        """What these moves of the code add to the output."""
        own = jnp.einsum("prd,dof->prof", moves, self.basis[1:][dims])
        return jnp.einsum("prof,rtf->port", own, self._by_row(moves.shape[1]))

    def fisher(self, output: Output, dims: slice) -> Float[Array, "dims dims"]:
        """The information in all steps about these dims of the code, estimated from every few."""
        rows, time = output.shape[1:]

        def some(array: Array) -> Array:
            kept = array.reshape(*array.shape[:-1], rows, time)[..., ::_FISHER_STRIDE]
            return kept.reshape(*array.shape[:-1], 1, rows * kept.shape[-1])

        inputs = self._by_row(rows)[:, ::_FISHER_STRIDE].reshape(-1, self.inputs.shape[1])
        slopes = jnp.einsum("dof,sf->ods", self.basis[1:][dims], inputs)
        at = some(jax.lax.stop_gradient(output).reshape(len(output), -1))
        roots = Outcome(*map(some, self.outcome)).fisher_roots(at, slopes)
        return roots @ roots.T * (time / math.ceil(time / _FISHER_STRIDE))

    def thinned(self, rows: int, every: int) -> "Head":
        def some(array: Array) -> Array:
            kept = array.reshape(*array.shape[:-1], rows, array.shape[-1] // rows)[..., ::every, :]
            return kept.reshape(*array.shape[:-1], math.prod(kept.shape[-2:]))

        inputs = self._by_row(rows)[::every].reshape(-1, self.inputs.shape[1])
        return Head(inputs, Outcome(*map(some, self.outcome)), self.basis)

    def _by_row(self, rows: int) -> Float[Array, "rows time features"]:
        return self.inputs.reshape(rows, -1, self.inputs.shape[1])


class Heads(NamedTuple):
    naming: dict[str, Head]
    habits: dict[str, Head]


def information(habits: dict[str, Head], outputs: dict[str, Output], dims: slice) -> Array:
    return jnp.stack([head.fisher(outputs[name], dims) for name, head in habits.items()]).sum(0)


@dataclass(frozen=True)
class Network:
    recipe: Recipe
    task: Task

    def role(self, head: str) -> int:
        """0 for a head that names the teammate, and 1 for one that names the partner."""
        return int(head.startswith("other_") and self.task.paired)

    def initial(self, fitted: Weights, example: Rows, rng: np.random.Generator) -> Weights:
        """Parameters of the sizes that these features and targets need."""
        recipe, hidden = self.recipe, self.recipe.hidden
        features, times, found, recent = jax.eval_shape(self._read, fitted, example)

        def matrix(inputs: int, outputs: int, gain: float = 1.0) -> np.ndarray:
            return rng.normal(0, gain / inputs**0.5, (inputs, outputs)).astype(np.float32)

        def layer(inputs: int, outputs: int, gain: float = 1.0) -> Weights:
            return {"kernel": matrix(inputs, outputs, gain), "bias": np.zeros(outputs, np.float32)}

        def head(name: str, inputs: int, dims: int) -> np.ndarray:
            inputs = times.shape[1] if name.endswith("level") else inputs
            return matrix(inputs + 1, (1 + dims) * found[name].width, 0.1)

        def codes(count: int) -> np.ndarray:
            return matrix(recipe.code, count).T

        policies = len(self.task.teammates), len(self.task.partners)
        last = {name: part.shape[1] for name, part in recent.items()}
        return {
            "first": layer(features[0].shape[1] + times.shape[1], hidden, 2**0.5),
            "second": layer(hidden, 2 * hidden, 2**0.5),
            "lstm": layer(hidden + times.shape[1] + sum(last.values()) + 1, 4 * _MEMORY),
            "recurrent": matrix(_MEMORY, 4 * _MEMORY),
            "naming": {name: head(name, hidden + _MEMORY, recipe.code) for name in found},
            "habits": {
                name: head(name, hidden + last.get(name, 0), recipe.code + recipe.style)
                for name in found
                if not name.startswith("other_")
            },
            "naming_codes": {name: codes(policies[self.role(name)]) for name in found},
            "habit_codes": codes(policies[0]),
        }

    def heads(
        self, weights: Weights, rows: Rows, product: Callable[[Array, Array], Array] = jnp.matmul
    ) -> Heads:
        params, (features, times, found, recent) = weights["params"], self._read(weights, rows)

        def layer(name: str, *inputs: Array) -> Array:
            return (
                product(jnp.concatenate(inputs, axis=1), params[name]["kernel"])
                + params[name]["bias"]
            )

        def head(kind: str, name: str, *inputs: Array) -> Head:
            inputs = (times,) if name.endswith("level") else inputs
            read = jnp.concatenate([*inputs, jnp.ones((len(times), 1))], axis=1)
            basis = params[kind][name].T.reshape(-1, found[name].width, read.shape[1])
            if kind == "habits" and name in recent:
                # The last action is a memory too, so only a style may go by it.
                basis = basis.at[: 1 + self.recipe.code, :, state.shape[1] : -1].set(0)
            return Head(read, found[name], basis)

        def state_and_memory(seen: Array) -> tuple[Array, Array]:
            hidden = jax.nn.relu(layer("first", seen, faint_clock(times, self.recipe.clock)))
            gate, value = jnp.split(layer("second", hidden), 2, axis=1)
            state, fresh = jax.nn.relu(gate) * value, jnp.asarray(rows.fresh)
            driven = layer("lstm", state, times, *recent.values(), fresh.reshape(-1, 1))
            return state, _remembered(params["recurrent"], driven, fresh)

        views = [state_and_memory(seen) for seen in features]
        state = views[0][0]
        return Heads(
            {name: head("naming", name, *views[-self.role(name)]) for name in params["naming"]},
            {
                name: head("habits", name, state, recent.get(name, state[:, :0]))
                for name in params["habits"]
            },
        )

    def habit_codes(self, weights: Weights) -> Float[Array, "teammates dims"]:
        """Each teammate's, with no style."""
        return jnp.pad(weights["params"]["habit_codes"], ((0, 0), (0, self.recipe.style)))

    def loss(self, weights: Weights, rows: Rows, pooled: Pooled) -> Float[Array, ""]:
        """Cross-entropy, summed over the heads and averaged over the steps, padding included."""
        heads, played = self.heads(weights, rows), jnp.asarray(self.task.places)[:, rows.labels]
        # Habits need less training than naming does, so they get only some of the rows.
        every, count = self.recipe.habit_stride, len(rows.labels)
        habits = {name: head.thinned(count, every) for name, head in heads.habits.items()}
        codes = self.habit_codes(weights)[played[0, ::every]]
        total = self._habit_fit(habits, codes, jnp.asarray(rows.late[::every]), pooled)
        for name, head in heads.naming.items():
            codes = weights["params"]["naming_codes"][name][played[self.role(name)]]
            total += head.log_chance(head.outputs(codes)).sum()
        return -total / rows.real.size

    def _habit_fit(
        self, habits: dict[str, Head], codes: Float[Array, "rows dims"], late: Array, pooled: Pooled
    ) -> Float[Array, ""]:
        """The mean of the log-likelihoods without a style, and with the other part's."""
        style = slice(self.recipe.code, None)
        plain = {name: head.outputs(codes) for name, head in habits.items()}
        parts = jnp.stack([~late, late])[:, None]
        slope = sum(head.slope(plain[name], parts, style) for name, head in habits.items())
        in_a_part = pooled(information(habits, plain, style)) / (2 * len(codes))
        precision = in_a_part + jnp.eye(self.recipe.style)
        swapped = (slope @ jnp.linalg.inv(precision))[::-1]
        total = jnp.zeros(())
        for name, head in habits.items():
            styled = plain[name] + (head.shifts(swapped, style) * parts).sum(0)
            total += (head.log_chance(plain[name]) + head.log_chance(styled)).sum() / 2
        return total

    def _read(
        self, weights: Weights, rows: Rows
    ) -> tuple[list[Array], Array, dict[str, Outcome], dict[str, Array]]:
        """Each view's features, the clock, each head's target, and its target a step before."""
        game, views = self.task.game, 1 + self.recipe.partner_view
        describe = (game and game.describe) or partial(generic_features, weights["features"])
        first = jnp.repeat(rows.first, self.recipe.chunk, axis=1)
        features = list(
            map(describe, *(jnp.split(by_step(x), views, 1) for x in (rows.obs, first)))
        )
        found = targets(self.recipe, self.task, weights, rows)
        recent = {
            name: _a_step_later(found[name].flat().T, jnp.asarray(rows.fresh))
            for name in sorted(found)
            if not name.endswith("level") and (name != "other_change" or "change" not in found)
        }
        return features, clock(jnp.ravel(rows.times), self.recipe.max_steps), found, recent


def _a_step_later(
    values: Float[Array, "steps width"], fresh: Bool[Array, "rows time"]
) -> Float[Array, "steps width"]:
    later = jnp.roll(values.reshape(*fresh.shape, -1), 1, axis=1) * ~fresh[..., None]
    return later.reshape(values.shape)


def _remembered(
    recurrent: Float[Array, "memory gates"],
    driven: Float[Array, "steps gates"],
    fresh: Bool[Array, "rows time"],
) -> Float[Array, "steps memory"]:
    """An LSTM whose input product has been taken for all steps at once, outside the loop."""
    scales, shifts = np.repeat([[0.5, 0.5, 1, 0.5], [0, 0.5, 0, 0]], _MEMORY, axis=1)

    def step(carry: tuple[Array, Array], now: tuple[Array, Array]) -> tuple[tuple, Array]:
        inputs, kept = now
        cell, hidden = (part * kept[:, None] for part in carry)
        # A sigmoid is a shifted tanh, so one pass serves all four gates.
        gates = jnp.tanh((inputs + hidden @ recurrent) * scales + shifts)
        write, forget, value, read = jnp.split(gates, 4, axis=1)
        cell = ((1 + forget) * cell + (1 + write) * value) / 2
        hidden = (1 + read) / 2 * jnp.tanh(cell)
        return (cell, hidden), hidden

    empty, by_time = jnp.zeros((len(fresh), _MEMORY)), driven.reshape(*fresh.shape, -1)
    memory = jax.lax.scan(step, (empty, empty), (by_time.swapaxes(0, 1), ~fresh.T))[1]
    return memory.swapaxes(0, 1).reshape(-1, _MEMORY)
