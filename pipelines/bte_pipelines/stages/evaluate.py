"""Each ego's runs with each teammate: their scores, and where they fail."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from bte.analysis.evaluation import groups
from bte.analysis.evaluation.normalising import normalised
from bte.analysis.evaluation.tables import Evaluation
from bte.analysis.evaluation.uncertainty import drawn_means
from bte.analysis.likeness import ALIKE_DISTANCE
from bte.games.base import PARTNER
from bte_pipelines.engine import POLICIES, TEAMMATES, Executor, Inputs, Output, Stage, Table
from bte_pipelines.progress import say
from bte_pipelines.report.ego_section import publish_ego_section
from bte_pipelines.report.page import publish_section
from bte_pipelines.sources.rollouts.ego_episodes import EgoEpisodes, Seated
from bte_pipelines.sources.rollouts.ego_references import NONE, references
from bte_schemas import tables
from bte_schemas.errors import InputError
from bte_schemas.record import RunRecord, StudyRecord

EGOS = "egos"
OPTIONAL = ["distances", "tsne"]
"""The views that it does without, if they are not ready."""


def _run(inputs: Inputs, output: Output, executor: Executor) -> None:
    episodes, names, left_out = EgoEpisodes(inputs, output), inputs.config.names, list[str]()
    if not (egos := dict(_playable(episodes, left_out))):
        output.mark_incomplete()
        output.publish_notes(left_out)
        publish_section(output, "notes", title="Egos", notes=left_out)
        return
    pairings = [(name, run) for runs in egos.values() for run in runs for name in names]
    episodes.play(pairings, executor)
    about, floors, tops = references(episodes, executor)
    kept = (about["rule"] != NONE).to_numpy()
    scores, returns = {}, []
    for number, (ego, runs) in enumerate(egos.items()):
        played = pl.concat(
            episodes.outcomes(name, run).with_columns(
                ego=pl.lit(ego), run=at, teammate=pl.lit(name)
            )
            for at, run in enumerate(runs)
            for name in names
        )
        output.publish_table("ego_episodes", played, number)
        own = played["episode_return"].to_numpy().reshape(len(runs), *tops.shape)
        drawn = drawn_means(np.vstack([own, [floors, tops]]), inputs.config.seed)
        scores[ego] = normalised(*np.split(drawn[..., kept], [-2, -1], axis=1))
        each = np.full(own.shape[:2], None)
        each[:, kept] = scores[ego][0]
        returns += [
            {"ego": ego, "run": at, "teammate": names[place], "n": own.shape[2]}
            | {"mean_return": mean, "normalised": each[at, place]}
            | {"policy": _source(inputs.record.egos[ego][at])}
            for (at, place), mean in np.ndenumerate(drawn[0, :-2])
        ]
    output.publish_rows("ego_returns", returns)
    votes = np.zeros(len(names))
    votes[kept] = _publish_scores(inputs, output, scores, about.filter(kept)["teammate"].to_list())
    output.publish_table("ego_references", about.with_columns(vote=votes))
    if left_out:
        output.mark_incomplete()
    publish_ego_section(inputs, output, episodes, egos, left_out)


def _playable(episodes: EgoEpisodes, left_out: list[str]) -> Iterator[tuple[str, list[Seated]]]:
    """An ego whose code has gone or changed must not stop a run, which has other work to do."""
    inputs = episodes.inputs
    for ego, records in inputs.record.egos.items():
        try:
            runs = [
                Seated(f"run {at} of ego {ego!r}", run.identity, inputs.guest_policy(run))
                for at, run in enumerate(records)
            ]
            for run in runs:
                if episodes.missing([(name, run) for name in inputs.config.names]):
                    run.policy.for_seat(PARTNER).player(inputs.game, PARTNER, 1)
        except InputError as error:
            cause = "It was a Python object." if "Python objects" in str(error) else error
            left_out.append(f"{ego} is left out, until `bte evaluate` is given it again. {cause}")
            say("note", left_out[-1])
        else:
            yield ego, runs


def _source(run: RunRecord) -> str:
    args = ", ".join(f"{key}={value}" for key, value in (run.args or {}).items())
    return f"{run.source}({args})" if args else run.source


def _publish_scores(
    inputs: Inputs, output: Output, scores: dict[str, np.ndarray], names: list[str]
) -> np.ndarray:
    """Return each teammate's vote."""
    policies = {ego: [run.identity for run in runs] for ego, runs in inputs.record.egos.items()}
    found = Evaluation(scores if names else {}, policies, names, inputs.config.evaluate.count)
    near_copies, distance = _likeness(inputs, names)
    copies = groups.copy_groups(near_copies, distance)
    known = "distances" not in inputs.record.evaluated_without
    alike = groups.alike_groups(copies, distance) if known else copies
    output.publish_rows("ego_scores", found.aggregates(copies))
    output.publish_rows("ego_contrasts", found.contrasts())
    output.publish_rows("ego_groups", found.by_group(alike, copies))
    output.publish_rows("ego_profiles", found.profiles() if found.scores else [])
    return groups.votes(copies)


def _likeness(inputs: Inputs, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Which are near copies, and the distances. Without those, only one policy's names are."""
    digests = np.array([inputs.record.policies["teammates"][name].digest for name in names])
    near = digests[:, None] == digests
    distance = 1.0 - near
    if "distances" not in inputs.record.evaluated_without:
        places = {name: at for at, name in enumerate(names)}
        for row in inputs.table("distances").collect().to_dicts():
            if {row["teammate"], row["other"]} <= places.keys():
                at = places[row["teammate"]], places[row["other"]]
                distance[at] *= row["distance"]
                near[at] |= row["alike"] or (row["exact"] and row["distance"] <= ALIKE_DISTANCE)
    return near, distance


def _variants(record: StudyRecord) -> dict[str, list[object]]:
    runs = [
        [ego, [[r.identity, r.digest, _source(r)] for r in own]] for ego, own in record.egos.items()
    ]
    return {EGOS: [runs]} if runs else {}


evaluate = Stage(
    "evaluate",
    _run,
    needs=["pairs", *OPTIONAL],
    reads=["evaluate.count", "bounds", "evaluated_without"],
    writes={
        "ego_episodes": Table(tables.EGO_EPISODES),
        "ego_returns": Table(tables.EGO_RETURNS),
        "ego_references": Table(tables.EGO_REFERENCES),
        "ego_scores": Table(tables.EGO_SCORES),
        "ego_contrasts": Table(tables.EGO_CONTRASTS),
        "ego_profiles": Table(tables.EGO_PROFILES),
        "ego_groups": Table(tables.EGO_GROUPS),
    },
    requires=[TEAMMATES, POLICIES],
    variants=_variants,  # type: ignore[arg-type]
    prepare=lambda config, executor: {"evaluated_without": []},
)
