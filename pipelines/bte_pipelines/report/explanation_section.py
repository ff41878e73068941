"""An explanation's section of the report: where the two disagree most, and both at play."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from bte.analysis.explanation.choices import Choices
from bte.analysis.explanation.sample import STEP, Sample
from bte.analysis.explanation.wording import Finding
from bte.rollout.episodes import Episodes
from bte.rollout.loop import start_keys
from bte.rollout.play import line_up_of, play
from bte_pipelines.engine.capabilities import POLICIES
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.stage import Output
from bte_pipelines.report.figure_files import publish_figure
from bte_pipelines.report.page import publish_section
from bte_pipelines.report.replays import duet, replay_columns
from bte_pipelines.tables.episodes import episodes_table
from bte_schemas.errors import InputError
from bte_schemas.record import Explanation
from bte_schemas.tables import Row
from bte_storage import Shard

_STATES = 4
_STARTS_TRIED = 15
_MEASURES = {"choices": "chance", "values": "mean action", "changes": "mean change"}


def publish_explanation_section(
    inputs: Inputs,
    output: Output,
    asked: Explanation,
    sample: Sample,
    choices: Choices,
    chosen: pl.DataFrame,
    rows: pa.Table,
    found: Sequence[Finding],
    notes: Sequence[str],
) -> None:
    from bte.figures.disagreements import disagreements_figure

    about = {"factor": asked.by, "teammate": asked.teammate, "other": asked.other}
    ruled = choices.exact or any(finding.kind != "episode" for finding in found)
    states = [about | row for row in _states(inputs, sample, choices, rows, found)] if ruled else []
    output.publish_rows("disagreements", states)
    image = together = None
    if states:
        draw = partial(
            disagreements_figure, output.scan("disagreements").collect(), _MEASURES[sample.kind]
        )
        image = publish_figure(output, "disagreements", draw, dpi=150)
    if found and inputs.has(POLICIES) and asked.by == "teammate":
        with suppress(InputError):  # The user's code may not be here.
            together = _from_one_start(inputs, asked, chosen["partner"][0] or "")
    if found and not together:
        together = _from_like_starts(inputs, sample, chosen, rows)
    texts = [finding.text for finding in found]
    publish_section(
        output,
        "explanation",
        asked=asked,
        findings=texts,
        notes=notes,
        image=image,
        together=together,
    )


def _states(
    inputs: Inputs, sample: Sample, choices: Choices, rows: pa.Table, found: Sequence[Finding]
) -> Iterator[Row]:
    """Each is from another episode, and has other choices if it can."""
    from bte.figures.animation import still

    episode, t = sample.watched.episode[choices.steps], sample.watched.t[choices.steps]
    gaps = (choices.expected[0] - choices.expected[1]) / choices.spread
    far = abs(gaps).sum(1) / 2 if sample.kind == "choices" else np.linalg.norm(gaps, axis=1)
    states = pl.DataFrame(
        {
            "far": far.round(2),
            "t": t,
            "episode": episode,
            "kind": gaps.argmax(1) * gaps.shape[1] + gaps.argmin(1),
        }
    )
    states = states.with_row_index().filter(pl.Series(sample.held_out[episode] & (far > 0)))
    states = states.sort(-pl.col("far"), "t", "episode").unique(
        "episode", keep="first", maintain_order=True
    )
    states = states.filter(pl.col("far") >= 0.8 * pl.max("far")).sort(
        pl.int_range(pl.len()).over("kind"), maintain_order=True
    )
    told = [name for finding in found for name in finding.features if name in sample.columns]
    for at in states["index"][:_STATES]:
        row = rows.slice(episode[at], 1)
        (film,) = inputs.source.films(inputs, row.select(replay_columns(inputs)))
        moves = [sample.vocabulary.moves.get(int(own.argmax())) for own in choices.expected[:, at]]
        seen = sample.watched.obs[choices.steps[at]]
        values = [f"{name} {seen[sample.columns.index(name)]:.4g}" for name in dict.fromkeys(told)]
        yield {
            "episode_id": row["episode_id"][0].as_py(),
            "t": t[at],
            "disagreement": far[at],
            "choices": [
                words.removesuffix(" to a mean of").removesuffix(" by a mean of")
                for words in sample.vocabulary.actions
            ],
            "teammate_choice": choices.expected[0, at],
            "other_choice": choices.expected[1, at],
            "about": ", ".join([f"{STEP} {t[at]}", *values[:3]]),
            "picture": still(film, int(t[at]), moves),
        }


def _from_one_start(inputs: Inputs, asked: Explanation, partner: str) -> Row:
    """With one partner and the same draws. They part as soon as they usually do."""
    game, role = inputs.game, inputs.record.partner_role
    keys = start_keys(inputs.config.seed, "", partner, "explained", range(_STARTS_TRIED))
    both = [
        play(
            game,
            line_up_of(
                game, inputs.policy("teammates", name), role and inputs.policy(role, partner)
            ),
            keys,
        )
        for name in asked.sides
    ]
    each = [[played.between(at, at + 1) for played in both] for at in range(len(keys))]
    partings = sorted(
        (step, at) for at, two in enumerate(each) if (step := _parting(*two)) is not None
    )
    step, at = partings[len(partings) // 2] if partings else (None, 0)
    whose = f"the best response to {partner}" if inputs.record.has_best_responses else partner
    rows, captions = [], []
    for name, one in zip(asked.sides, each[at], strict=True):
        one = one if game.in_python else replace(one, others=None)
        rows.append(episodes_table(Shard(name, partner, "test", at, at + 1), one, game))
        captions.append(
            f"{name}{f' with {whose}' * bool(partner)}\n{one.lengths[0]} steps, return "
            f"{one.returns[0]:.3g}"
        )
    captions[0] += "\nBoth have the same start and random draws."
    captions[1] += "" if step is None else f"\nThey first act differently at {STEP} {step}."
    return duet(inputs, pa.concat_tables(rows), captions)


def _parting(one: Episodes, other: Episodes) -> int | None:
    steps = min(len(one.actions), len(other.actions))
    same = (
        np.isclose(one.actions[:steps], other.actions[:steps], equal_nan=True)
        .reshape(steps, -1)
        .all(1)
    )
    return None if same.all() else int(same.argmin())


def _from_like_starts(inputs: Inputs, sample: Sample, chosen: pl.DataFrame, rows: pa.Table) -> Row:
    """Recordings cannot be played again, so these are the two that begin most alike."""
    from scipy.spatial.distance import cdist

    firsts = np.nan_to_num(sample.observed[sample.watched.starts].astype(float))
    firsts = firsts / firsts.std(0).clip(1e-12)
    ours, theirs = (np.flatnonzero(sample.side == side) for side in (0, 1))
    partners = chosen["partner"].fill_null("").to_numpy()
    apart = cdist(firsts[ours], firsts[theirs]) + 1e9 * (partners[ours, None] != partners[theirs])
    one, other = np.unravel_index(apart.argmin(), apart.shape)
    both = [int(ours[one]), int(theirs[other])]
    captions = [f"{level}\n{name}" for level, name in chosen[both]["level", "episode_id"].rows()]
    captions[0] += "\nThese are the two stored episodes that begin most alike."
    return duet(inputs, rows.take(both), captions)
