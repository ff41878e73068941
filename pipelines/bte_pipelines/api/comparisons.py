"""What can be asked of a study that exists: compare, select, place and replay."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from bte_pipelines.api.pipeline import bring_up_to_date, compute_unless_sealed
from bte_pipelines.config import settings
from bte_pipelines.config.relocation import modules_named, relocated
from bte_pipelines.engine.inputs import Job
from bte_pipelines.executors.gpus import driver_on_cpu
from bte_pipelines.executors.ray_executor import Cluster
from bte_pipelines.report.page import show_report
from bte_pipelines.sources.rollouts.compatibility import with_code
from bte_pipelines.sources.rollouts.policies import load_teammate
from bte_pipelines.stages.collect import require_whole
from bte_schemas.errors import InputError, suggest
from bte_schemas.names import check_teammate_name
from bte_schemas.record import UNLABELLED, Comparison
from bte_storage import Lake, Study
from bte_storage.replacement import writing
from bte_storage.results import Result

Where = Lake | str | os.PathLike[str] | None


@dataclass(frozen=True)
class Answer:
    result: Result
    notes: list[str]
    report: str

    def table(self, name: str) -> pl.LazyFrame:
        self.result.verify(name)
        return self.result.scan(name)


@driver_on_cpu()
def compare(
    study: str,
    by: str,
    *,
    metrics: Sequence[str] = (),
    targets: Sequence[str] = (),
    unit: str | None = None,
    where: str | None = None,
    hold: Sequence[str] | None = None,
    lake: Where = None,
    address: str | None = None,
) -> Answer:
    """Do what `bte compare` does. Its tables are `conditions`, `contrasts` and `importance`.

    The first of its notes is the answer. `hold=[]` holds nothing fixed.
    """
    from bte_pipelines.stages import compare as stage
    from bte_pipelines.tables.comparable import check_names, comparable

    found = Lake.of(lake).study(study)
    asked = Comparison(
        by=by,
        metrics=_distinct(metrics),
        targets=_distinct(targets),
        unit=unit,
        where=(where or "").strip() or None,
        hold=None if hold is None else _distinct(hold),
    )
    with Cluster(address) as cluster, writing(found) as confirm:
        job = _job(found)
        require_whole(job)
        asked = check_names(job, asked)
        job.amend_keys("metrics")
        with cluster.working_on(found, job.config.code):
            bring_up_to_date("metrics", job, cluster, confirm)
        # The record is saved only afterwards, so that a comparison that fails is not remembered.
        job.record.comparisons[by] = asked
        job.renew_keys(*(f"compare/{each.by}" for each in job.record.all_comparisons))
        result = job.result(f"compare/{by}")
        if result.damaged() or not result.table_urls("conditions"):
            data = comparable(job, asked)
            compute_unless_sealed(result, partial(stage.publish, job, data, result), confirm)
        for other in job.record.all_comparisons:
            earlier = job.result(f"compare/{other.by}")
            compute_unless_sealed(earlier, partial(stage.run, job, other, earlier), confirm)
        found.save(job.record)
        return Answer(result, result.notes(), show_report(job))


def remove_comparison(study: str, by: str, *, lake: Where = None) -> str:
    """Do what `bte compare --remove` does, and return where the report is. Its files stay."""
    found = Lake.of(lake).study(study)
    with writing(found):
        job = Job(found, found.record())
        if not job.record.comparisons.pop(by, None):
            raise InputError(
                f"Study {study!r} remembers no comparison by {by[:100]!r}. "
                + suggest(by, job.record.comparisons)
            )
        job.record.keys.pop(f"compare/{by}", None)
        job.amend_keys(*(f"compare/{c.by}" for c in job.record.all_comparisons if c.by == by))
        return show_report(job)


def _distinct(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))


def select(study: str, k: int, *, lake: Where = None) -> dict[str, Any]:
    """The row of `coverage` for k."""
    views = Lake.of(lake).views(study)
    if views.record.config.names == [UNLABELLED]:
        raise InputError(f"Study {study!r} has no teammates to choose from. Query its `clusters`.")
    coverage = views.frame("coverage").collect()
    if coverage.is_empty():
        raise InputError(
            f"Study {study!r} has nothing to select by: its encoder tells the teammates apart no "
            "better than chance, so the distances between them are noise."
        )
    if not 1 <= k <= len(coverage):
        raise InputError(
            f"-k is {k}, but study {study!r} has {len(coverage)} teammates to choose from."
        )
    return coverage.row(k - 1, named=True)


@driver_on_cpu()
def place(study: str, policy: str, *, name: str | None = None, lake: Where = None) -> Answer:
    """Do what `bte place` does. Its tables are `neighbours` and `placed`."""
    from bte_pipelines.stages import place as stage

    found = Lake.of(lake).study(study)
    with writing(found) as confirm:
        job = _job(found)
        if job.record.imported or job.record.of_trials:
            raise InputError(f"Study {study!r} has no policies for a new teammate to play with.")
        try:
            name = check_teammate_name(
                name or (Path(policy).stem if settings.is_weights_file(policy) else policy)
            )
        except ValueError as error:
            raise InputError(f"--name: {error}.") from None
        if job.keyed().keys["embed"] != job.record.keys["embed"]:
            raise InputError(f"Study {study!r} has an earlier bte's encoder. Run the study again.")
        require_whole(job)
        beside = "baseline" if job.record.labelled else "clusters"
        for needed in ("curves", "latents", "tsne", "distances", beside):
            job.views.verify_result(needed)
        if modules_named(job.config):
            with_code(settings.Request(job.config, study, found))(found)
            job = Job(found, found.record())
        newcomer = load_teammate(policy, job.config, job.game)
        job.record.placements[name] = newcomer.digest()
        job.amend_keys(f"place/{name}")
        result = job.result(f"place/{name}")
        compute_unless_sealed(result, partial(stage.run, job, name, newcomer, result), confirm)
        return Answer(result, result.notes(), show_report(job))


@driver_on_cpu()
def replay(study: str, episode_id: str, *, lake: Where = None) -> bytes:
    """A stored episode as a GIF."""
    from bte.figures.animation import gif
    from bte_pipelines.api.replays import films_of, find_episode
    from bte_pipelines.report.comparison_text import whose

    found = Lake.of(lake).study(study)
    job = _job(found)
    (film,) = films_of(job, find_episode(job, episode_id))
    return gif(film, episode_id + whose(job.record))


def _job(study: Study) -> Job:
    """Of a study's paths, these commands can need only that of the user's code."""
    record = study.record()
    return Job(study, relocated(study) if modules_named(record.config) else record)
