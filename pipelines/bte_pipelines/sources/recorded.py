"""Episodes that were recorded elsewhere. They can be subset and trained on, but cannot grow."""

from collections.abc import Collection, Iterator
from functools import partial

import pyarrow as pa

from bte.games.films import Film
from bte.games.registry import draw_recorded
from bte_pipelines.config.settings import Request
from bte_pipelines.engine import RECORDED, TEAMMATES, Inputs, Source
from bte_pipelines.engine.capabilities import Capability
from bte_pipelines.engine.plan import Plan, keyed
from bte_pipelines.engine.source import Admit
from bte_pipelines.sources.importers.actions import action_layout
from bte_pipelines.sources.importers.recording import require_training_episodes
from bte_pipelines.sources.importers.splitting import nested_group
from bte_pipelines.tables.episodes import whole_episodes
from bte_schemas.config import SPLITS, PipelineConfig
from bte_schemas.errors import InputError, suggest
from bte_schemas.tables import FINAL_OBS
from bte_storage import Study
from bte_storage.views import Views


class Recorded(Source):
    capabilities: Collection[Capability] = (TEAMMATES, RECORDED)

    def holds(self, config: PipelineConfig, imported: bool) -> bool:
        return imported

    def admission(self, request: Request, study: Study, replace: bool, until: str) -> Admit:
        assert request.origin
        if replace or study.name != request.origin.name:
            raise InputError(
                f"Study {request.origin.name!r} was imported, so --name and --replace could not "
                "make its episodes again. Use them with `bte import`."
            )
        learns = any(stage.learns for stage in Plan(self.capabilities).until(until))
        return partial(_readmit, request.config, learns)

    def film_columns(self, inputs: Inputs) -> list[str]:
        return [FINAL_OBS.name] * inputs.record.stores_final_obs

    def films(self, inputs: Inputs, rows: pa.Table) -> Iterator[Film]:
        return (
            draw_recorded(obs, inputs.record.obs.names)
            for obs in whole_episodes(rows, inputs.record.obs)
        )


def _readmit(config: PipelineConfig, learns: bool, study: Study) -> None:
    before = study.record()
    assert before.imported
    known = sorted({entry.teammate for entry in before.imported.classes})
    for name in set(config.names) - set(known):
        raise InputError(f"Study {study.name!r} has no teammate {name!r}. {suggest(name, known)}")
    for key in ("game", "jaxaht", "population", "llm", "egos", "evaluate"):
        if getattr(config, key) != getattr(before.config, key):
            raise InputError(f"Study {study.name!r} was imported, so `{key}` does not apply to it.")
    inputs = Inputs.of(study, before.model_copy(update={"config": config}))
    for split in SPLITS if inputs.has(TEAMMATES) else SPLITS[-1:]:
        most = max(entry.counts[split] for entry in before.imported.classes)
        if config.episodes.of(split) > max(most, 1):
            raise InputError(
                f"Study {study.name!r} was imported, so episodes.{split} cannot exceed {most}."
            )
    if inputs.has(TEAMMATES):
        _check_training(study, inputs, known, learns)
    study.save(keyed(study, inputs.record))


def _check_training(study: Study, inputs: Inputs, known: list[str], learns: bool) -> None:
    before, config = inputs.record, inputs.config
    assert before.imported
    if before.imported.actions is None:
        episodes = Views(study, before).frame("stored_episodes")
        before.imported.actions = action_layout(episodes)
        plain = [name for name, kind in episodes.collect_schema().items() if not kind.is_nested()]
        before.imported.group = nested_group(episodes.select(plain).collect())
    if config.train.reads == "actions" and not inputs.task.actions.seats:
        raise InputError(
            f"train.reads is 'actions', but study {study.name!r} has none. Import them, or set "
            "train.reads=observations."
        )
    if config.train.recipe == "paper" and len(inputs.task.pairs) < 2:
        raise InputError("train.recipe is 'paper', which needs two classes or more. Use 'fast'.")
    if config.train.recipe == "imported" and not (
        before.imported.classifier and config.names == known
    ):
        raise InputError(
            "train.recipe is 'imported', which needs an imported classifier and all its teammates. "
            "Add --set train.recipe=fast."
        )
    if learns and not inputs.record.can_train:
        raise InputError(
            f"Study {study.name!r} has too few episodes or groups to train, validate and test on. "
            "Select or import more, or stop with --until stats."
        )
    require_training_episodes(inputs.record, "set train.labels=false")
