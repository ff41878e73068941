"""A sentence model through ONNX, from a folder or the Hugging Face hub."""

import hashlib
import importlib.util
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from jaxtyping import Float

from bte_pipelines.progress import say
from bte_schemas.config import Similarity
from bte_schemas.errors import InputError

_FILES = ("onnx/model.onnx", "tokenizer.json")
_MAX_TOKENS = 256


def usable_model(settings: Similarity) -> str | None:
    """The default model is a bonus, and is done without if need be. One that is named is not."""
    if settings.model is None:
        return None
    try:
        if not all(map(importlib.util.find_spec, ("onnxruntime", "tokenizers"))):
            raise InputError(
                "Similarities need the `similarity` extra: pip install '.[similarity]'."
            )
        for name in _FILES:
            _fetch(settings.model, name)
    except InputError as error:
        if settings != Similarity():
            raise
        say("note", f"{error} Going on without them.")
        return None
    return settings.model


def model_checksum(model: str) -> str:
    digest = hashlib.sha256()
    for name in _FILES:
        with Path(_fetch(model, name)).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def embed(model: str, texts: Sequence[str]) -> Float[np.ndarray, "texts width"]:
    """The mean of the token states, at unit length. Each text runs alone, so none is padded."""
    import onnxruntime
    from tokenizers import Tokenizer, Truncation

    weights, vocabulary = (_fetch(model, name) for name in _FILES)
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(weights, providers=["CPUExecutionProvider"])
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.truncation, tokenizer.padding = Truncation(max_length=_MAX_TOKENS), None
    encoder, vectors = tokenizer.compile(), []
    for text in texts:
        ids = np.array([encoder.encode(text).ids], np.int64)
        given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        states = session.run(None, {put.name: given[put.name] for put in session.get_inputs()})[0]
        vectors.append(states[0].mean(0))
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def _fetch(model: str, name: str) -> str:
    from huggingface_hub import hf_hub_download

    if (local := Path(model, name).expanduser()).is_file():
        return str(local)
    with suppress(OSError, ValueError):
        return hf_hub_download(model, name, local_files_only=True)
    try:
        return hf_hub_download(model, name)
    except Exception as error:  # The hub's client has errors of its own, besides OSError.
        raise InputError(
            f"similarity.model is {model!r}, but no folder or hub model of that name gives {name} "
            f"({type(error).__name__}), so there are no similarities."
        ) from None
