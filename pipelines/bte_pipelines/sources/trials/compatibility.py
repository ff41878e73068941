"""Bringing a BoxNet study up to new settings, unless they contradict its trials."""

from bte.boxnet import world
from bte.boxnet.trial import Condition
from bte.seeding import RANDOM_SCHEME
from bte_pipelines.config.relocation import home_of
from bte_pipelines.engine.plan import keyed
from bte_pipelines.sources.trials.endpoint import Endpoint
from bte_pipelines.sources.trials.tables import layout
from bte_schemas.config import PipelineConfig
from bte_schemas.errors import ContradictionError, InputError
from bte_schemas.record import StudyRecord
from bte_storage import Study
from bte_storage.replies import reply_files


def check_trials(config: PipelineConfig) -> None:
    for name in config.names:
        if not Condition.named(name):
            raise InputError(
                f"Unknown condition {name!r}. Write agent or standard, spy or nospy, and the most "
                "boxes of a colour, as in standard-nospy-2up."
            )
    if config.llm:
        Endpoint.named_by(config.llm).client().close()


def admit_trials(config: PipelineConfig, study: Study) -> None:
    record = StudyRecord(
        game_version=world.VERSION, random_scheme=RANDOM_SCHEME, obs=layout((3, 3)), config=config
    )
    if study.exists:
        before = study.record()
        stored = any((study.folder / name).files() for name in ("episodes", "policies"))
        # Until something is stored, a mistyped model can simply be corrected.
        if before.imported or stored or reply_files(study.folder, with_earlier=False):
            for what, old in before.trial_terms.items():
                if old != (new := record.trial_terms[what]):
                    difference = f"{what} {old}, not {new}"
                    raise ContradictionError(study.name, difference, bool(before.imported))
            record = before.model_copy(update={"config": config})
    conditions = sorted({*record.conditions, *config.names})
    update = {"conditions": conditions, "home": home_of(study, config)}
    study.save(keyed(study, record.model_copy(update=update)))
