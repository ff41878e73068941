"""A policy as a value: comparable by digest, and stored as safetensors."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from bte.fingerprints import PYTHON
from bte.games.base import Game
from bte.policies.base import Architecture, Params
from bte.policies.mlp import LAYERS, CompactMlp, Mlp, narrowed
from bte.policies.onnx_policy import onnx_policy
from bte.policies.players import JaxPlayer, Player, RandomPlayer
from bte.policies.python_policy import Form, PythonPlayer
from bte.policies.recall import Origin, recall_jax, recall_python
from bte.policies.recurrent import GRU_CELL, S5, ClonedLstm, Gru
from bte.policies.simple import Argmax, Fixed, Uniform
from bte.policies.user_policy import UserPolicy
from bte_schemas.digests import policy_digest
from bte_schemas.errors import InputError

ONNX = "onnx"


@dataclass(frozen=True, eq=False)
class Policy:
    kind: str
    """A family or a user's `module:function`, then options, joined by `+`. Or a list of kinds."""
    params: Params
    folder: str = "."
    """Where a user's code is. It is no part of what the policy is, and nor are `args`."""
    args: str | None = None

    @classmethod
    def by_seat(
        cls, policies: Sequence["Policy | None"], folder: str, args: str | None
    ) -> "Policy":
        """One that is another in each seat."""
        kinds = json.dumps([policy and policy.kind for policy in policies])
        each = ((seat, policy.params) for seat, policy in enumerate(policies) if policy)
        params = {f"{seat}/{name}": value for seat, own in each for name, value in own.items()}
        return cls(kinds, params, folder, args)

    def for_seat(self, seat: int) -> "Policy":
        if not self.kind.startswith("["):
            return self
        prefix = f"{seat}/"
        own = {n.removeprefix(prefix): v for n, v in self.params.items() if n.startswith(prefix)}
        return replace(self, kind=json.loads(self.kind)[seat], params=own)

    @property
    def compiles(self) -> bool:
        kinds = json.loads(self.kind) if self.kind.startswith("[") else [self.kind]
        return not any(kind == ONNX or kind.endswith(f"+{PYTHON}") for kind in kinds if kind)

    def architecture(self, game: Game, seat: int = 0) -> Architecture:
        family, *options = self.kind.split("+")
        sampling = self._family(family, "relu" if "relu" in options else "tanh", game, seat)
        return Argmax(sampling) if "argmax" in options else sampling

    def seated(self, game: Game, seat: int = 0) -> tuple[Architecture, Params]:
        """The cheapest form of it for playing `game` in a compiled program."""
        if self.kind == "mlp":
            return CompactMlp(), narrowed(game, dict(self.params))
        return self.architecture(game, seat), self.params

    def player(self, game: Game, seat: int, tables: int) -> Player:
        """The form of it that Python asks."""
        if self.kind == "uniform":
            return RandomPlayer(game, seat)
        if self.compiles:
            return JaxPlayer(game, seat, *self.seated(game, seat), tables)
        if self.kind == ONNX:
            plain = onnx_policy(self.digest(), self.params, game.seating[seat])
        else:
            form = Form(*map(bool, self.params["forms"][seat]))
            plain = recall_python(self._origin, self._fingerprint, form, game.seating[seat])
        return PythonPlayer(game, seat, plain, tables)

    @property
    def _origin(self) -> Origin:
        return Origin(self.kind.partition("+")[0], self.folder, self.args)

    @property
    def _fingerprint(self) -> str:
        return str(self.params["fingerprint"].tobytes().hex())

    def _family(self, family: str, activation: str, game: Game, seat: int) -> Architecture:
        match family:
            case "mlp":
                return Mlp(activation)
            case "gru":
                return Gru(len(self.params[f"{GRU_CELL}/hn/kernel"]), activation)
            case "s5":
                return S5.fitting(self.params)
            case "cloned_lstm":
                return ClonedLstm.fitting(self.params)
            case "fixed":
                return Fixed()
            case "uniform":
                return Uniform()
        if family in game.families:
            return game.families[family](game)
        function = recall_jax(self._origin, game, self._fingerprint)
        return UserPolicy(self._fingerprint, function, game.seating[seat], game.enforces_masks)

    def digest(self) -> str:
        return policy_digest(self.kind, self.params)

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(dict(self.params), metadata={"kind": self.kind})

    @classmethod
    def from_bytes(cls, kind: str, data: bytes) -> "Policy":
        return cls(kind, safetensors.numpy.load(data))


def load_mlp(data: bytes, game: Game, source: str, seat: int = 0) -> Policy:
    """An MLP from a user's file, refused unless it can play `game`."""
    try:
        params = safetensors.numpy.load(data)
    except (SafetensorError, KeyError) as error:
        raise InputError(
            f"{source} cannot be read as safetensors of float32 arrays ({error}). Save it again."
        ) from None
    names = [f"{part}{layer}" for layer in range(LAYERS) for part in ("kernel", "bias")]
    if set(params) != set(names):
        raise InputError(f"{source} is not an MLP: it must hold exactly {', '.join(names)}.")
    kind = game.seating[seat]
    if kind.action.continuous:
        raise InputError(
            f"{source} is an MLP over choices, and this seat's actions are continuous."
        )
    padded = len(game.obs_names), game.actions
    ends = len(np.atleast_1d(params["kernel0"])), params["bias2"].size
    first, last = padded if ends == padded else (kind.obs.width, kind.action.size)
    widths = [first, params["bias0"].size, params["bias1"].size, last]
    for layer in range(LAYERS):
        inputs, outputs = widths[layer : layer + 2]
        for name, shape in ((f"kernel{layer}", (inputs, outputs)), (f"bias{layer}", (outputs,))):
            params[name] = params[name].astype(np.float32)
            if params[name].shape != shape:
                raise InputError(
                    f"{source}: {name} has shape {params[name].shape}, but {game.name} needs "
                    f"{shape}. Use weights made for this game."
                )
            if not np.isfinite(params[name]).all():
                raise InputError(f"{source}: {name} holds NaN or infinity. Use other weights.")
    params["kernel0"] = np.pad(params["kernel0"], ((0, padded[0] - first), (0, 0)))
    params["kernel2"] = np.pad(params["kernel2"], ((0, 0), (0, padded[1] - last)))
    params["bias2"] = np.pad(params["bias2"], (0, padded[1] - last))
    return Policy("mlp", params)
