"""`fast` against `paper` with ten times as long, on the demo's episodes."""

import math
import tempfile
from pathlib import Path

import jax

from benchmarks.verdicts import verdict
from bte.encoder.building import build_encoder
from bte.encoder.corpus import Corpus
from bte.encoder.sequences import Sequences
from bte.encoder.training import Learner, fit
from bte_pipelines import run
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.tables.sequences import read_sequences
from bte_pipelines.tables.training_data import read_for_training
from bte_schemas.config import Train


def accuracy_within(inputs: Inputs, settings: Train, seconds: float) -> tuple[float, float, int]:
    """Test accuracy, time taken with compiling, and epochs. The last epoch may run over."""
    config = inputs.config.model_copy(update={"train": settings})
    inputs = Inputs.of(inputs.study, inputs.record.model_copy(update={"config": config}))
    with tempfile.TemporaryDirectory() as spool:
        data, shards = read_for_training(inputs, Path(spool)), inputs.shards()
        parts = [
            read_sequences(inputs, s, config.episodes.test)[1] for s in shards if s.split == "test"
        ]
        test = Corpus.of(Sequences.join(parts))
        encoder = build_encoder(inputs.recipe, inputs.task)
        for latest in fit(Learner(encoder, len(data.train)), data, config.seed, every=math.inf):
            if latest.seconds >= seconds:
                break
        return encoder.evaluate(latest.kept, test).accuracy, latest.seconds, len(latest.epochs)


def main() -> None:
    jax.config.update("jax_num_cpu_devices", 2)  # As the train stage does, for both recipes.
    with tempfile.TemporaryDirectory() as lake:
        study = run("demo", lake=lake, until="collect").lake.study("demo")
        inputs = Inputs.of(study, study.record())
        fast = accuracy_within(inputs, Train(recipe="fast"), float("inf"))
        paper = accuracy_within(inputs, Train(recipe="paper"), 10 * fast[1])
    measured = "; ".join(
        f"{name} {accuracy:.3f} after {seconds:.0f} s and {epochs} epochs"
        for name, (accuracy, seconds, epochs) in (("fast", fast), ("paper", paper))
    )
    verdict("test accuracy", measured, "fast ahead", fast[0] > paper[0])


if __name__ == "__main__":
    main()
