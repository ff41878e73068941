"""Every selected episode's latent and predicted pair, and the accuracy that follows."""

from functools import cache
from itertools import groupby

import polars as pl
import pyarrow as pa

from bte.encoder.sequences import Sequences
from bte.likelihood import step_cuts
from bte.statistics import pair_accuracy
from bte_pipelines.cluster import Cluster
from bte_pipelines.job import Job
from bte_pipelines.progress import bar
from bte_pipelines.reading import in_parts, read_shards
from bte_pipelines.stages.train import CHECKPOINT
from bte_schemas.config import SPLITS
from bte_schemas.tables import PAIR
from bte_storage import Shard

_IDENTITY = ["episode_id", "split", *PAIR, "episode_index"]
_PART_EPISODES = 16_384
_PART_VALUES = 32 << 20


def run(job: Job, cluster: Cluster) -> None:
    shards = sorted(job.study.selected_shards(job.record), key=_part)
    frame = len(job.task.compact.places) * job.recipe.max_steps
    most = min(_PART_EPISODES, _PART_VALUES // frame)
    parts = [part for _, group in groupby(shards, _part) for part in in_parts(group, most)]
    total = sum(map(job.record.count, SPLITS))
    with bar("encode", total, "episodes") as advance:
        shared = cluster.share(job)
        early = []
        for count, by_steps in cluster.accelerate(
            _encode_part, ((shared, *part) for part in enumerate(parts))
        ):
            advance(count)
            early += by_steps
    result, keys = job.result("encode"), [*PAIR, "split", "steps"]
    result.publish_table("accuracy", pair_accuracy(result.scan("latents")))
    counted = pl.concat(early).group_by(keys).agg(pl.sum("n"), pl.sum("^correct.*$"))
    result.publish_table("accuracy_by_steps", counted.sort(keys))


def _part(shard: Shard) -> tuple[str, str]:
    return shard.split, shard.teammate


def _encode_part(job: Job, number: int, shards: list[Shard]) -> tuple[int, list[pl.DataFrame]]:
    """How many episodes it had, and for the test split their accuracy by steps seen."""
    # Only workers need these, and they take the driver seconds to import.
    from bte.encoder.inference import encode, weights_from_bytes
    from bte.encoder.model import build_encoder

    recipe = job.recipe
    per_pair = job.config.episodes.of(shards[0].split)
    rows, parts = zip(*read_shards(job, shards, per_pair, recipe.max_steps, _IDENTITY), strict=True)
    weights = weights_from_bytes(job.result("train").folder.read(CHECKPOINT))
    encoder, whole = build_encoder(recipe, job.task), Sequences.join(parts)
    identity = pl.DataFrame(pa.concat_tables(rows))
    teammates, partners = (
        pl.Series(names).replace("", None) for names in zip(*job.task.pairs, strict=True)
    )

    @cache
    def after(steps: int) -> pl.DataFrame:
        encoded = encode(encoder, weights, whole, steps)
        return identity.with_columns(
            latent=pl.Series(encoded.latents).arr.to_list(),
            predicted_teammate=teammates.gather(encoded.predictions),
            predicted_partner=partners.gather(encoded.predictions),
        )

    job.result("encode").publish_table("latents", after(recipe.max_steps), number)
    return len(whole), [
        pair_accuracy(after(min(cut, recipe.max_steps)).lazy()).with_columns(steps=cut)
        for cut in (step_cuts(job.task.longest) if shards[0].split == "test" else [])
    ]
