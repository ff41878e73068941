"""A policy as a value: comparable by digest, and stored as safetensors."""

import hashlib
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from bte.games.base import Game
from bte.policies import user_policy
from bte.policies.base import Architecture, Params
from bte.policies.mlp import LAYERS, CompactMlp, Mlp, narrowed
from bte.policies.recurrent import GRU_CELL, S5, ClonedLstm, Gru
from bte.policies.simple import Argmax, Fixed, Uniform
from bte_schemas.errors import InputError


@dataclass(frozen=True, eq=False)
class Policy:
    kind: str
    params: Params
    folder: str = "."
    """Where a user's code is. It is no part of what the policy is."""

    def architecture(self, game: Game) -> Architecture:
        """`kind` is a family, then options, joined by `+`; or a user's `module:function`."""
        family, *options = self.kind.split("+")
        sampling = self._family(family, "relu" if "relu" in options else "tanh", game)
        return Argmax(sampling) if "argmax" in options else sampling

    def seated(self, game: Game) -> tuple[Architecture, Params]:
        """The cheapest form of it for playing `game`."""
        if self.kind == "mlp":
            return CompactMlp(), narrowed(game, self.params)
        return self.architecture(game), self.params

    def _family(self, family: str, activation: str, game: Game) -> Architecture:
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
        fingerprint = self.params["fingerprint"].tobytes().hex()
        return user_policy.recall(family, self.folder, game, fingerprint)

    def digest(self) -> str:
        """A hash of the numbers and not of a file, so that saving them again changes nothing."""
        digest = hashlib.sha256(self.kind.encode())
        for name, array in sorted(self.params.items()):
            digest.update(f"{name}{array.dtype}{array.shape}".encode() + array.tobytes())
        return digest.hexdigest()

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(dict(self.params), metadata={"kind": self.kind})

    @classmethod
    def from_bytes(cls, kind: str, data: bytes) -> "Policy":
        return cls(kind, safetensors.numpy.load(data))


def user_policy_value(reference: str, folder: str, fingerprint: str) -> Policy:
    numbers = np.frombuffer(bytes.fromhex(fingerprint), np.uint8)
    return Policy(reference, {"fingerprint": numbers}, folder)


def load_mlp(data: bytes, game: Game, source: str) -> Policy:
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
    widths = [len(game.obs_names), params["bias0"].size, params["bias1"].size, game.actions]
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
    return Policy("mlp", params)
