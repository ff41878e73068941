"""Placing a new teammate, or recorded episodes, on a study's map."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from bte.games.base import TEAMMATE
from bte_pipelines.api.answers import Answer, open_inputs, with_checked_code
from bte_pipelines.config.entries import Entry, prepared
from bte_pipelines.engine.capabilities import POLICIES, TEAMMATES
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.missing import require_whole
from bte_pipelines.engine.plan import keyed, with_keys_renewed
from bte_pipelines.engine.runner import compute_unless_sealed
from bte_pipelines.executors.gpus import driver_on_cpu
from bte_pipelines.executors.in_process import InProcessExecutor
from bte_pipelines.report.page import show_report
from bte_pipelines.sources.rollouts.egos import keep_copy
from bte_pipelines.sources.rollouts.loading import Loader
from bte_pipelines.stages.place import EPISODES_OF, place_anew
from bte_pipelines.stages.place import place as place_stage
from bte_pipelines.tables.visitors import Visitors
from bte_schemas.errors import InputError
from bte_schemas.names import check_teammate_name
from bte_schemas.record import RunRecord
from bte_storage import Lake, Study
from bte_storage.lake import Where
from bte_storage.replacement import writing
from bte_storage.views import Views


@driver_on_cpu()
def place(
    study: str,
    policy: object = None,
    *,
    episodes: str | None = None,
    name: str | None = None,
    args: Mapping[str, object] | None = None,
    lake: Where = None,
) -> Answer:
    """Do what `bte place` does. Its tables are `neighbours`, `placed` and `placed_returns`."""
    if (policy is None) == (episodes is None) or (episodes and (name or args)):
        raise InputError("Give a policy, with any --name and --arg, or else --episodes STUDY.")
    found = Lake.of(lake).study(study)
    other = None if episodes is None else Lake.of(lake).study(episodes)
    with writing(found) as confirm:
        inputs = open_inputs(found)
        if not inputs.has(TEAMMATES if other else POLICIES):
            lacks = (
                "map to place episodes on" if other else "policies for a new teammate to play with"
            )
            raise InputError(f"Study {study!r} has no {lacks}.")
        entry = {"name": f"{EPISODES_OF}{episodes}"} if other else _entry(policy, name, args, study)
        name = entry["name"]
        inputs = _mapped(found, inputs)
        if other:
            inputs.record.placed_policies.pop(name, None)
        inputs.record.placements[name] = (
            _visiting(inputs, other) if other else _kept(found, inputs, entry)
        )
        record = with_keys_renewed(found, inputs.record, place_stage)
        output = place_stage.output(found, record, name)
        # So that it refuses what the stage would only note.
        stage = replace(place_stage, run=place_anew)
        compute_unless_sealed(
            stage, replace(inputs, record=record), output, InProcessExecutor(), confirm
        )
        found.save(record)
        return Answer(output, output.notes(), show_report(found, record))


def _mapped(study: Study, inputs: Inputs) -> Inputs:
    """With the user's code checked. Refused unless the map and all beneath it are whole."""
    if keyed(study, inputs.record).keys["embed"] != inputs.record.keys["embed"]:
        raise InputError(f"Study {study.name!r} has an earlier bte's encoder. Run the study again.")
    require_whole(study, inputs)
    beside = "baseline" if inputs.record.labelled else "clusters"
    for needed in ("pairs", "curves", "latents", "tsne", "distances", beside):
        Views(study, inputs.record).verify_result(needed)
    return with_checked_code(study, inputs)


def _kept(study: Study, inputs: Inputs, entry: Entry) -> str:
    """Load the policy and keep a copy. Return its digest."""
    here = inputs.config.model_copy(update={"code": str(Path.cwd())})
    newcomer = Loader(here, inputs.game).load(
        f"teammate {entry['name']!r}", entry["policy"], [TEAMMATE], entry.get("args")
    )
    assert newcomer.policy
    kept = inputs.record.placed_policies[entry["name"]] = RunRecord(
        **dict(newcomer.record()), folder=here.code
    )
    keep_copy(study, kept, newcomer.policy)
    return kept.identity


def _visiting(inputs: Inputs, study: Study) -> str:
    other = Inputs.of(study)
    Visitors(inputs, other).check()
    require_whole(study, other)
    # By content, as a study can be imported again under its name.
    digest = hashlib.sha256(repr((other.record.group, other.config.episodes)).encode())
    for shard in other.shards():
        digest.update(study.folder.read(shard.path))
    return digest.hexdigest()


def _entry(
    policy: object, name: str | None, args: Mapping[str, object] | None, study: str
) -> Entry:
    """As in a pipeline's `teammates`, with a name and a source that loads it."""
    given = {"name": name, "policy": policy} | ({} if args is None else {"args": dict(args)})
    entry, *more = prepared([given], "placed teammates", Path.cwd(), study)
    if more or not isinstance(entry["policy"], str):
        raise InputError(
            "Place one policy at a time: a name, a file, module:function or a callable."
        )
    own_name = policy if isinstance(policy, str) else getattr(policy, "__name__", "")
    try:
        return entry | {"name": check_teammate_name(entry["name"] or own_name)}
    except ValueError as error:
        raise InputError(f"--name: {error}.") from None
