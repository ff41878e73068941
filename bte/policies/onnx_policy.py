"""An `.onnx` file as a policy. Exporters name things as they like, so shapes tell the rest."""

import math
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from bte.games.spaces import Observation, Seat
from bte.generators import Generators
from bte.policies.base import Params
from bte.policies.callables import MASK_NAME, Callee
from bte.policies.python_policy import Form, PythonPolicy, are_heads, are_logits, size_problem
from bte_schemas.errors import InputError

_OBS_NAME = re.compile("^(obs|input|x$)", re.IGNORECASE)
_ANSWER_NAME = re.compile("logit|probs$|probabilit|chances|dist_inputs|q_?val", re.IGNORECASE)
_RANDOM_OPERATORS = (b"Multinomial", b"RandomUniform", b"RandomNormal", b"Bernoulli")
_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}
_TENSES = ("in", "out", "input", "output", "prev", "next", "new", "old", "last")
_DATA = "data/"


def read_onnx(path: Path) -> Params:
    """The graph, and any file beside it in which it keeps its weights."""
    model = path.read_bytes()
    beside = (f for f in path.parent.iterdir() if f != path and f.suffix != ".onnx" and f.is_file())
    files = {f.name: f for f in beside if b"location\x12" in model and _names(model, f.name)}
    parts = {"model": model} | {_DATA + name: file.read_bytes() for name, file in files.items()}
    return {name: np.frombuffer(data, np.uint8) for name, data in parts.items()}


def _names(model: bytes, file: str) -> bool:
    name = file.encode(errors="replace")
    return len(name) < 128 and b"location\x12" + bytes([len(name)]) + name in model


def draws_at_random(params: Params) -> bool:
    """Nothing can seed a graph's own draws."""
    model = params["model"].tobytes()
    return any(
        b'"' + bytes([len(op)]) + op in model
        for name in _RANDOM_OPERATORS
        for op in (name, name + b"Like")
    )


def _session(params: Params, folder: Path) -> Any:
    """From files, as onnxruntime does not keep alive the weights that it is given in memory."""
    try:
        import onnxruntime
    except ImportError:
        raise InputError("needs onnxruntime. Install bte's `onnx` extra") from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    for name, data in params.items():
        file = "model.onnx" if name == "model" else Path(name).name
        (folder / file).write_bytes(data.tobytes())
    try:
        return onnxruntime.InferenceSession(
            folder / "model.onnx", options, ["CPUExecutionProvider"]
        )
    except Exception as error:
        raise InputError(f"cannot be read as ONNX ({error!s:.200})") from None


def _stem(name: str) -> str:
    """`h_in` and `h_out` are one memory, as are `h0` and `hn`."""
    words = re.findall("[a-z]+|[0-9]+", re.sub(r"^([hc])_?[0n]$", r"\1", name.lower()))
    return "_".join(word for word in words if word not in _TENSES)


class _Graph:
    def __init__(self, params: Params, seat: Seat) -> None:
        with tempfile.TemporaryDirectory(prefix="bte-onnx-") as folder:
            self._session, self._seat = _session(params, Path(folder)), seat
        inputs = {node.name: node for node in self._session.get_inputs()}
        self._inputs, self._outputs = inputs, [node.name for node in self._session.get_outputs()]
        self.mask = next((name for name in inputs if MASK_NAME.search(name)), None)
        self._spans = self._observed([name for name in inputs if name != self.mask])
        rest = [name for name in inputs if name != self.mask and name not in self._spans]
        self._constants = {name: self._filled(name, int("seq_len" in name)) for name in rest}
        self._answer, self._states = self._outputs[0], dict[str, str]()
        self._match_outputs([name for name in rest if "seq_len" not in name])

    def _observed(self, names: list[str]) -> dict[str, slice]:
        """An input for each part of a dict observation, or one for the whole."""
        space = self._seat.obs
        spans = {part.name: span for part, span in zip(space.parts, space.spans, strict=True)}
        if not (len(spans) > 1 and spans.keys() <= {*names}):
            spans = {next(filter(_OBS_NAME.search, names), names[0]): slice(0, space.width)}
        sizes = {name: span.stop - span.start for name, span in spans.items()}
        for name, size in (
            sizes | ({self.mask: self._seat.action.size} if self.mask else {})
        ).items():
            if (taken := math.prod(self._shape(name))) != size:
                raise InputError(f"takes {taken} numbers as {name!r}, and the game gives {size}")
        return spans

    def _match_outputs(self, states: list[str]) -> None:
        """After the answer, each other input takes its namesake, or the next output of its size."""
        obs, legal = np.zeros(self._seat.obs.width), np.ones(self._seat.action.size)
        sizes = {name: np.size(value) for name, value in self._run(obs, legal, {}).items()}
        named = [name for name in sizes if _ANSWER_NAME.search(name) and sizes[name] == len(legal)]
        fitting = [name for name in sizes if not size_problem(sizes[name], self._seat.action)]
        if not named and self._outputs[0] not in fitting:
            named = [name for name in sizes if sizes[name] == len(legal)]
            if not named:
                raise InputError(size_problem(sizes[self._outputs[0]], self._seat.action))
        self._answer = named[0] if named else self._outputs[0]
        self.has_heads = are_heads(count := sizes.pop(self._answer), self._seat.action, True)
        self.gives_chances = self.has_heads or count == len(legal)
        namesakes = {_stem(name): name for name in sizes}
        # Those with a namesake choose first.
        for state in sorted(states, key=lambda state: _stem(state) not in namesakes):
            size = self._constants[state].size
            left = (name for name in [namesakes.get(_stem(state), ""), *sizes] if name in sizes)
            if output := next((name for name in left if sizes[name] == size > 1), None):
                self._states[state] = output
                del sizes[output]
            elif size > 1:
                raise InputError(f"has an input {state!r} that is no observation, mask or memory")

    @property
    def callee(self) -> Callee:
        if self._states:
            return Callee(self._remembering, dict, True, bool(self.mask))
        return Callee(
            lambda obs, legal: self._run(obs, legal, {})[self._answer], None, True, bool(self.mask)
        )

    def first_answer(self, obs: np.ndarray, legal: np.ndarray) -> np.ndarray:
        return np.ravel(self._run(obs, legal, {})[self._answer])

    def _remembering(self, obs: Observation, legal: np.ndarray, memory: Mapping[str, Any]) -> Any:
        given = self._run(obs, legal, memory)
        following = {n: given[o].reshape(self._constants[n].shape) for n, o in self._states.items()}
        return given[self._answer], following

    def _run(self, obs: np.ndarray, legal: np.ndarray, memory: Mapping[str, Any]) -> dict[str, Any]:
        seen = {name: obs[..., span] for name, span in self._spans.items()}
        feed = {
            name: value.reshape(-1, *self._shape(name)[1:]).astype(self._dtype(name))
            for name, value in (seen | ({self.mask: legal} if self.mask else {})).items()
        }
        results = self._session.run(None, {**self._constants, **memory, **feed})
        return dict(zip(self._outputs, results, strict=True))

    def _shape(self, name: str) -> list[int]:
        return [size if isinstance(size, int) else 1 for size in self._inputs[name].shape]

    def _dtype(self, name: str) -> str:
        kind = self._inputs[name].type
        return _TYPES.get(kind, kind.removeprefix("tensor(").removesuffix(")"))

    def _filled(self, name: str, value: int) -> np.ndarray:
        return np.full(self._shape(name), value, self._dtype(name))


@dataclass(frozen=True)
class _Model:
    digest: str
    params: Params = field(compare=False)


def onnx_policy(digest: str, params: Params, seat: Seat) -> PythonPolicy:
    """Its errors complete a sentence about the file."""
    return _opened(_Model(digest, params), seat)


@lru_cache(256)
def _opened(model: _Model, seat: Seat) -> PythonPolicy:
    try:
        graph = _Graph(model.params, seat)
        callee, logits = graph.callee, False
        if graph.gives_chances and not (seat.action.continuous or graph.has_heads):
            # Made-up observations, so that the file is understood without the game's code.
            made_up = np.random.default_rng(0).normal(0, 1, (32, seat.obs.width))
            legal = np.ones(seat.action.size, bool)
            outputs = [graph.first_answer(obs, legal) for obs in made_up]
            logits = are_logits(np.array(outputs), callee)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot be run ({error!s:.300})") from None
    form = Form(flat=True, logits=logits)
    return PythonPolicy(callee, form, Generators(), True, gave_action=not graph.gives_chances)
