"""Two rollout workers against one, and training from the lake against batches in memory."""

import statistics
import tempfile
import time
from itertools import chain, count, islice
from pathlib import Path

import jax
import numpy as np

from benchmarks.rates import stored_steps_per_second
from benchmarks.verdicts import verdict
from bte.encoder.building import build_encoder
from bte.encoder.training import Learner
from bte_pipelines import run
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.executors.ray_executor import RayExecutor
from bte_pipelines.tables.training_data import read_for_training
from bte_storage import Lake

LARGE = {"episodes.train": 3946}
_TURN = 4


def workers(lake: Lake, cluster: RayExecutor) -> None:
    """One CPU is taken from Ray by an actor that holds it and does nothing."""
    ray = cluster.ray()

    @ray.remote(num_cpus=1)
    class Idler:
        def ready(self) -> None: ...

    def rate(idle: int) -> float:
        idlers = [Idler.remote() for _ in range(idle)]
        ray.get([idler.ready.remote() for idler in idlers])
        stored_steps_per_second(lake, "demo", {"episodes.train": 1})
        measured = stored_steps_per_second(lake, "demo", LARGE)
        for idler in idlers:
            ray.kill(idler)
        return measured

    cpus = cluster.capacity().cpus
    rates = [(rate(cpus - 2), rate(cpus - 1)) for _ in range(2)]
    two, one = map(statistics.mean, zip(*rates, strict=True))
    verdict("two workers", f"{two:,.0f} steps/s, {two / one:.2f}x one", "1.7x", two >= 1.7 * one)


def streaming(inputs: Inputs, spool: Path) -> None:
    """All epochs, with the reading of the shards. The two take turns, so drift falls on both."""
    recipe, began = inputs.recipe, time.perf_counter()
    corpus, _, survey = read_for_training(inputs, spool)
    from_lake, in_memory = time.perf_counter() - began, 0.0
    learner, rng = (
        Learner(build_encoder(recipe, inputs.task), len(corpus)),
        np.random.default_rng(0),
    )
    epochs = (learner.epoch(corpus, rng) for _ in count())
    streamed = chain.from_iterable(epochs)
    held = list(islice(streamed, _TURN))
    state, _ = learner.update(learner.start(survey, 0), held[0])
    updates = recipe.epochs * recipe.updates_per_epoch(len(corpus))
    for _ in range(updates // recipe.updates_per_call // _TURN):
        seconds = []
        for batches in (islice(streamed, _TURN), held):
            began = time.perf_counter()
            for batch in batches:
                state, _ = learner.update(state, batch)
            jax.block_until_ready(state)
            seconds.append(time.perf_counter() - began)
        from_lake, in_memory = from_lake + seconds[0], in_memory + seconds[1]
    share = in_memory / from_lake
    measured = f"{share:.0%} of in-memory batches, over {len(corpus.windows)} windows"
    verdict("training from the lake", measured, "90%", share >= 0.9)


def main() -> None:
    jax.config.update("jax_num_cpu_devices", 2)  # As the train stage does.
    with tempfile.TemporaryDirectory() as folder:
        lake = Lake(folder)
        with RayExecutor() as cluster:
            workers(lake, cluster)
            study = run("demo", lake=lake, overrides=LARGE, until="collect").lake.study("demo")
        streaming(Inputs.of(study, study.record()), Path(folder))


if __name__ == "__main__":
    main()
