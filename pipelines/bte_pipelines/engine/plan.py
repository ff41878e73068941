"""Which stages a study has, in what order, and under which keys their results lie."""

import pkgutil
from collections.abc import Collection, Iterable
from dataclasses import dataclass, is_dataclass
from functools import cached_property
from operator import attrgetter

from pydantic import BaseModel

from bte_pipelines import registry
from bte_pipelines.engine.capabilities import Capability
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.stage import Stage, key_of
from bte_schemas.errors import InputError, suggest
from bte_schemas.record import FORMAT_VERSION, StudyRecord, View
from bte_storage import Study
from bte_storage.views import SELECTED


@dataclass(frozen=True)
class Plan:
    capabilities: Collection[Capability]

    @cached_property
    def declared(self) -> list[Stage]:
        stages: list[Stage] = list(map(pkgutil.resolve_name, registry.STAGES))
        views = [*SELECTED, *(view for stage in stages for view in stage.writes)]
        for stage in stages:
            for view in {*stage.needs, *stage.consults} - {*views}:
                raise LookupError(f"Stage {stage.name!r} needs {view!r}. {suggest(view, views)}")
        return stages

    def applies(self, stage: Stage) -> bool:
        return not self._lacking(stage.requires)

    def writer(self, view: str) -> Stage | None:
        found = (s for s in self.declared if view in s.writes and not self._lacks_for(s, view))
        return next(found, None)

    def upstream(self, views: Iterable[str]) -> list[Stage]:
        """The stages that write these, and all that those need."""
        writers = filter(None, map(self.writer, views))
        return [stage for writer in writers for stage in (writer, *self.upstream(writer.needs))]

    @cached_property
    def ordered(self) -> list[Stage]:
        """All that are declared. One that needs the encoder waits until that is finished with."""
        stages = list(self.declared)
        for stage in self.declared:
            needed = self.upstream(stage.needs)
            if late := [other for other in stages[stages.index(stage) :] if other in needed]:
                late += [other for other in stages if other.learns and late[-1].learns]
                stages.remove(stage)
                stages.insert(max(map(stages.index, late)) + 1, stage)
        return stages

    def until(self, name: str) -> list[Stage]:
        """What a run does that stops at this stage, whether or not the study has it."""
        stages = self.ordered
        names = [stage.name for stage in stages]
        if name not in names:
            raise InputError(f"There is no stage {name!r}. {suggest(name, names)}")
        *_, last = (stage for stage in stages if stage.name == name)
        run = [stage for stage in stages[: stages.index(last) + 1] if self.applies(stage)]
        if not (last.learns and any(stage.learns for stage in run)):
            return run
        return [stage for stage in run if not stage.aside or stage in self.upstream(last.needs)]

    def views(self) -> dict[str, View]:
        found: dict[str, View] = {}
        for stage in self.declared:
            for view in stage.writes:
                writer = self.writer(view) or stage
                lacks, asked = self._lacks_for(writer, view), bool(writer.variants)
                found.setdefault(view, View(stage=writer.name, lacks=lacks, on_request=asked))
        return found

    def _lacks_for(self, stage: Stage, view: str) -> str:
        return self._lacking([*stage.requires, *stage.writes[view].requires])

    def _lacking(self, required: Iterable[Capability]) -> str:
        return next((need.value for need in required if need not in self.capabilities), "")


def keyed(study: Study, record: StudyRecord) -> StudyRecord:
    """The record, with the keys and views that its settings give."""
    inputs, config = Inputs.of(study, record), record.config
    plan, keys = Plan(inputs.capabilities), {}
    # Within a study a name always means the same episodes, so names stand in for them.
    names = [config.names, *[record.partners] * bool(config.fixed_partners)]
    identities: dict[str, object] = dict.fromkeys(SELECTED, (config.game, config.seed, *names))
    for stage in (s for s in plan.ordered if plan.applies(s) and not s.grows):
        # Unless it says which of the episodes it reads, a change to any must run it again.
        says_which = any(name.startswith("episodes") for name in stage.reads)
        all_episodes = ["episodes", "trial_runs"] * bool({*SELECTED} & {*stage.needs})
        reads = stage.reads if says_which else [*all_episodes, *stage.reads]
        shared = [
            *[study.name] * stage.titled,
            *(identities[view] for view in stage.needs if view in identities),
            *(_setting(inputs, stage, name) for name in reads),
        ]
        for variant, own in (stage.variants(record) if stage.variants else {"": ()}).items():
            key = key_of(stage.name, stage.version, *shared, *own)
            keys[f"{stage.name}/{variant}" if variant else stage.name] = key
            identities = {v: key for v in stage.writes if plan.writer(v) is stage} | identities
    update = {"keys": keys, "views": plan.views(), "format_version": FORMAT_VERSION}
    return record.model_copy(update=update)


def with_keys_renewed(study: Study, record: StudyRecord, *stages: Stage) -> StudyRecord:
    """The record with only these stages' keys renewed, so an earlier bte's results stay seen."""
    present, names = keyed(study, record), [stage.name for stage in stages]
    kept = {
        n: key
        for n, key in record.keys.items()
        if n in present.keys or n.split("/")[0] not in names
    }
    renewed = {name: key for name, key in present.keys.items() if name.split("/")[0] in names}
    return present.model_copy(update={"keys": kept | renewed})


def _setting(inputs: Inputs, stage: Stage, name: str) -> object:
    owners = [o for o in (inputs.config, inputs.record, inputs) if hasattr(o, name.split(".")[0])]
    if not owners:
        raise LookupError(f"Stage {stage.name!r} reads {name!r}, which is no setting.")
    value = attrgetter(name)(owners[0])
    if isinstance(value, BaseModel):
        return value.model_dump()
    return vars(value) if is_dataclass(value) else value
