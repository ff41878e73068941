"""The encoder's weights, and the notes on its maps."""

from bte.encoder.weights import Weights, weights_from_bytes
from bte_pipelines.engine.inputs import Inputs

CHECKPOINT = "encoder.safetensors"


def trained_weights(inputs: Inputs) -> Weights:
    return weights_from_bytes(inputs.result("curves").folder.read(CHECKPOINT))


def map_note_file(split: str) -> str:
    return f"note_{split}.txt"


def map_note(inputs: Inputs, split: str) -> str:
    return inputs.result("tsne").folder.read(map_note_file(split)).decode()
