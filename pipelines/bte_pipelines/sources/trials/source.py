"""BoxNet's trials, played here or read from logs."""

import hashlib
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from bte.analysis.curves import padded_curves
from bte.boxnet.drawing import boxnet_film
from bte.boxnet.energy import Energy, energy
from bte.boxnet.world import agent_cell, tally
from bte.games.films import Film
from bte_pipelines.config.settings import Request
from bte_pipelines.engine import ENERGY, RECORDED, TEXT, Executor, Inputs, Source, StudyWriter
from bte_pipelines.engine.plan import keyed
from bte_pipelines.engine.source import Admit, Columns
from bte_pipelines.progress import say
from bte_pipelines.sources.recorded import Recorded
from bte_pipelines.sources.trials.compatibility import admit_trials, check_trials
from bte_pipelines.sources.trials.endpoint import Endpoint
from bte_pipelines.sources.trials.playing import (
    DOUBTFUL,
    aborted_trials,
    play_trials,
    stopped_early,
)
from bte_pipelines.sources.trials.tables import boards, story
from bte_schemas.config import BOXNET, PipelineConfig
from bte_schemas.record import StudyRecord
from bte_schemas.tables import TRIAL_FACTORS, TRIALS
from bte_storage import Shard, Study
from bte_storage.replies import damaged_replies, list_replies, missing_replies
from bte_storage.set_aside import set_aside


class _AnyTrials(Source):
    schema = TRIALS

    def factors(self, inputs: Inputs) -> list[str]:
        return TRIAL_FACTORS

    def measures(self, inputs: Inputs, shards: list[Shard]) -> tuple[Columns, Columns]:
        needed = ["length", "obs", "actions", "final_obs", "plans", "outcome"]
        rows = pa.concat_tables(inputs.read(shard, needed) for shard in shards)
        trials = rows.to_pylist()
        played = [boards(trial, inputs.record.obs) for trial in trials]
        energies = [np.array([energy(board) for board in states]) for states in played]
        before = np.concatenate([points[:-1] for points in energies]).T
        after, lengths = np.array([points[-1] for points in energies]).T, rows["length"].to_numpy()
        curves = {
            n: padded_curves(before[at], after[at], lengths, inputs.horizon)
            for at, n in enumerate(Energy._fields)
        }
        delivered, moved = zip(
            *(tally(np.array(trial["actions"])) for trial in trials), strict=True
        )
        columns: dict[str, object] = {
            "start_state": [
                hashlib.sha256(states[0].tobytes()).hexdigest()[:12] for states in played
            ],
            "outcome": [trial["outcome"] for trial in trials],
            "aborted": [trial["outcome"] == "aborted" for trial in trials],
            "responses_with_plan": [sum(plan is not None for plan in t["plans"]) for t in trials],
            "boxes_to_targets": delivered,
            "boxes_to_other": moved,
            "responses": lengths,
            "boxes_to_targets_per_response": delivered / np.where(lengths, lengths, np.nan),
        }
        return curves, {name: np.array(values) for name, values in columns.items()}

    def film_columns(self, inputs: Inputs) -> list[str]:
        return ["final_obs", "spy_agents", "texts"]

    def films(self, inputs: Inputs, rows: pa.Table) -> Iterator[Film]:
        for row in rows.to_pylist():
            spies = [cell for cell in map(agent_cell, row["spy_agents"]) if cell]
            yield boxnet_film(boards(row, inputs.record.obs), spies, story(row))


class RecordedTrials(_AnyTrials, Recorded):
    capabilities = (TEXT, ENERGY, RECORDED)

    def holds(self, config: PipelineConfig, imported: bool) -> bool:
        return imported and config.game == BOXNET


class Trials(_AnyTrials):
    capabilities = (TEXT, ENERGY)

    def holds(self, config: PipelineConfig, imported: bool) -> bool:
        return config.game == BOXNET

    def admission(self, request: Request, study: Study, replace: bool, until: str) -> Admit:
        check_trials(request.config)
        return partial(admit_trials, request.config)

    def shard_size(self, inputs: Inputs) -> int:
        return 1

    def terms(self, record: StudyRecord, shard: Shard) -> object:
        return record.trial_terms

    def unfinished(self, study: Study, record: StudyRecord) -> dict[Shard, str]:
        return aborted_trials(study, record)

    def play(
        self, inputs: Inputs, missing: list[Shard], writer: StudyWriter, executor: Executor
    ) -> None:
        study, record, llm = writer.study, writer.record, inputs.config.llm
        aborted, early = aborted_trials(study, record), stopped_early(study, record)
        if early:
            say("note", f"Playing on {len(early):,} trials that stopped before boxnet.max_steps.")
        wanted = list(dict.fromkeys([*missing, *early, *aborted]))
        # One that is only in doubt is most likely replayed from its replies, with no server.
        if llm and any(aborted.get(shard) != DOUBTFUL for shard in wanted):
            Endpoint.named_by(llm).check()
        for name in damaged_replies(study.folder) if llm else []:
            set_aside(study.folder, name)
        if llm and (lost := missing_replies(study.folder)):
            say("note", f"{len(lost):,} replies are lost. A trial that needs one asks again.")
        if wanted and (llm or early):
            # Before any trial changes, so that a killed run cannot leave results that look current.
            record.trial_runs += 1
            record.keys = keyed(study, record).keys
            study.save(record)
        writer.changed = bool(wanted)
        try:
            if wanted:
                play_trials(writer, executor, wanted)
        finally:
            if llm:
                list_replies(study.folder)
