"""Loading the training runs of egos, and keeping the study's copies of them."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bte.games.base import PARTNER, Game
from bte.policies.loading import try_out
from bte.policies.policy import ONNX, Policy
from bte_pipelines.config.jaxaht.heldout import HeldOut
from bte_pipelines.config.relocation import relocated
from bte_pipelines.config.settings import Request
from bte_pipelines.engine.inputs import stored_run
from bte_pipelines.sources.rollouts.loading import Loader, refusing
from bte_schemas.config import PipelineConfig, TrainingRun, is_given, sources_in
from bte_schemas.errors import InputError
from bte_schemas.record import RunRecord, StudyRecord
from bte_storage import Study


class Run(NamedTuple):
    entry: TrainingRun
    record: RunRecord
    policy: Policy | None
    """None if the study's copy is damaged."""


Runs = Mapping[str, Sequence[Run]]


def load_run(loader: Loader, ego: str, entry: TrainingRun) -> Run:
    game, who = loader.game, f"ego {ego!r}"
    if game.seats == 1:
        raise InputError("The game has one seat, so there is none for an ego.")
    # A teammate's name means its policy, as that is what people call it.
    named = (t for t in loader.config.teammates if t.name == entry.policy and t.policy)
    own = next((t for t in named if isinstance(t.policy, str) and entry.args is None), entry)
    assert own.policy
    member = loader.load(who, own.policy, seats := range(PARTNER, game.seats), own.args)
    assert member.policy
    if member.code or member.policy.kind == ONNX:
        with refusing(who, game, seats):
            try_out(member.policy, game, seats)
    record = RunRecord(**dict(member.record()), folder=loader.config.code)
    return Run(entry, record, member.policy)


def stored_runs(study: Study, record: StudyRecord) -> dict[str, list[Run]]:
    return {
        ego: [
            Run(entry, run, stored_run(study, run))
            for entry, run in zip(entries, record.egos[ego], strict=True)
        ]
        for ego, entries in (record.config.egos or {}).items()
    }


def named_runs(request: Request, game: Game | None) -> Runs | None:
    """Those of the key `egos`. A study that is run by name plays its own copies.

    None if there is no such key, or if some must be loaded and there is no game to do it with.
    """
    config, origin = request.config, request.origin
    if config.egos is None:
        return None
    kept = stored_runs(origin, relocated(origin)) if origin else {}
    if config.egos == {ego: [run.entry for run in runs] for ego, runs in kept.items()}:
        return kept
    if not game:
        return None
    loader = Loader(config, game)
    return {
        ego: [load_run(loader, ego, e) for e in entries] for ego, entries in config.egos.items()
    }


def joined(earlier: Sequence[Run], given: Sequence[Run]) -> list[Run]:
    """A run that is given again takes its own place, so that repeating a command adds nothing."""

    def source(run: Run) -> object:
        objects = any(map(is_given, sources_in(run.entry.policy)))
        return (
            run.record.identity if objects else (run.entry, run.record.code and run.record.folder)
        )

    runs, places = list(earlier), list(map(source, earlier))
    for run in given:
        if source(run) in places:
            at = places.index(source(run))
            runs[at], places[at] = run, None
        else:
            runs.append(run)
    return runs


def remember(study: Study, record: StudyRecord, egos: Runs) -> None:
    """Put the runs in the record, which is not yet saved, and their policies in the study."""
    entries = {ego: [run.entry for run in runs] for ego, runs in egos.items()}
    record.config = record.config.model_copy(update={"egos": entries or None})
    record.egos = {ego: [run.record for run in runs] for ego, runs in egos.items()}
    for run in (run for runs in egos.values() for run in runs):
        keep_copy(study, run.record, run.policy)


def keep_copy(study: Study, run: RunRecord, policy: Policy | None) -> None:
    if policy and not stored_run(study, run):
        study.folder.publish(study.policy_path("guests", run.digest), policy.to_bytes())


def jaxaht_bounds(config: PipelineConfig) -> Iterator[tuple[str, tuple[float, float]]]:
    """Nothing, if the file has gone since the study stored them."""
    location = config.jaxaht.settings if config.jaxaht else ""
    if config.jaxaht and ("://" in location or Path(location).is_file()):
        held_out = HeldOut(config.jaxaht)
        for entry in config.teammates:
            name = entry.policy or entry.name
            listed = isinstance(name, str) and name in held_out.teammates
            if listed and (bounds := held_out.bounds(str(name))):
                yield entry.name, bounds
