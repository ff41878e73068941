"""An evaluation as text, for the terminal and the report alike."""

from collections.abc import Iterator

import polars as pl

from bte_pipelines.report.text_table import TextTable, estimate, interval_of, number
from bte_pipelines.sources.rollouts.ego_episodes import has_own_reward
from bte_pipelines.sources.rollouts.ego_references import ABOVE_RANDOM, BOUNDS, NONE, RATIO
from bte_schemas.errors import listed
from bte_schemas.record import StudyRecord
from bte_storage.results import Result

_MOST_TOLD = 6
_WEAK_REFERENCE = 1.5


def ego_tables(result: Result) -> dict[str, TextTable | None]:
    """The paper's table comes first."""
    scores, groups, contrasts, returns, references = (
        result.scan(f"ego_{name}").collect()
        for name in ("scores", "groups", "contrasts", "returns", "references")
    )
    columns = {
        "ego": "{ego}",
        "versus": "{versus}",
        "probability": interval_of("probability_of_improvement", 2),
    }
    title = "The probability that a run of the ego beats one of the other, with a random teammate"
    made = {
        "scores": _scores(scores, references.filter(pl.col("rule") != NONE)),
        "contrasts": TextTable.of(title, _better_first(contrasts), columns),
        "groups": _groups(groups),
        "returns": _returns(returns, references),
    }
    return {name: table if table.rows else None for name, table in made.items()}


def findings(result: Result) -> Iterator[str]:
    scores = result.scan("ego_scores").collect()
    best = scores.filter(measure="mean").sort("value", descending=True, maintain_order=True)
    if len(best) > 1:
        first, second = best["ego"][:2]
        row = (
            result.scan("ego_contrasts")
            .filter(ego=first, versus=second)
            .collect()
            .row(0, named=True)
        )
        clear = row["probability_of_improvement_low"] > 0.5
        rank = "ties for" if best["value"][0] == best["value"][1] else "has"
        yield (
            f"{first} {rank} the highest mean. A run of it beats one of {second}, the next, with "
            f"probability {estimate(row, 'probability_of_improvement', 2)}, which is "
            f"{'above' if clear else 'not clearly above'} chance, 0.5."
        )
    means = result.scan("ego_returns").drop_nulls("normalised").group_by("ego", "teammate")
    each = means.agg(pl.mean("normalised")).sort("normalised", "teammate").collect()
    for ego in best["ego"][:_MOST_TOLD]:
        own = each.filter(ego=ego)["teammate", "normalised"].rows()
        if own[0][1] < own[-1][1]:
            low, high = (f"{name} ({score:z.2f})" for name, score in (own[0], own[-1]))
            yield f"{ego} does worst with {low}, and best with {high}."
    if len(beaten := each.filter(pl.col("normalised") > _WEAK_REFERENCE)):
        yield (
            f"Scores with {listed(beaten['teammate'].unique(maintain_order=True).to_list())} reach "
            f"{each['normalised'][-1]:.1f}, so that reference is weak and weighs too much in the "
            "mean. BR-Prox and the optimality gap cap each score at 1."
        )


def method(result: Result, record: StudyRecord) -> Iterator[str]:
    references = result.scan("ego_references").collect()
    names = dict(references.group_by("rule").agg("teammate").rows())
    own = has_own_reward(record)
    responds = record.has_best_responses and not own
    partner = "its own best response" if responds else "the best of its partners"
    if own:
        yield "The seats do not share a reward, so these are the returns of the ego's own seats."
    rules = {
        RATIO: f"a return is divided by the return with {partner}, from the same starts",
        BOUNDS: "0 and 1 are JaxAHT's performance_bounds",
        ABOVE_RANDOM: (
            f"the return with {partner} is near 0 or below, so 1 is that and 0 a random partner's"
        ),
        NONE: (
            f"the return with {partner} is clear of neither 0 nor a random partner's. So there is "
            "no scale, and no measure counts those returns"
        ),
    }
    for rule, meaning in rules.items():
        if rule in names:
            whom = "each teammate" if len(names) == 1 else listed(names[rule])
            yield f"With {whom}, {meaning}."
    if names.keys() == {NONE}:
        return
    yield (
        "IQM is the mean of the middle half of the scores. The optimality gap is the mean "
        "shortfall from 1, so lower is better, and BR-Prox is the IQM with each score capped at 1."
    )
    yield from _runs(result, record)
    if "distances" in record.evaluated_without:
        yield (
            "The study has no distances yet, so only identical policies share a vote. Run it for "
            "those, and for the map."
        )
    elif references.filter(pl.col("rule") != NONE)["vote"].min() == 1:
        yield "No two teammates are near copies, so each counts once."
    elif "tsne" in record.evaluated_without:
        yield "Run the study for the egos' scores on its map."


def _runs(result: Result, record: StudyRecord) -> Iterator[str]:
    egos = result.scan("ego_returns").collect()["ego"].unique(maintain_order=True)
    distinct = {ego: len({run.identity for run in record.egos[ego]}) for ego in egos}
    episodes = f"the {record.config.evaluate.count:,} episodes with each teammate"
    if max(distinct.values()) > 1:
        yield (
            f"An interval covers which training runs were drawn, and the luck of {episodes}. It is "
            "for these teammates, and a few runs cannot show a failure of training that is rare."
        )
    if single := [ego for ego in egos if distinct[ego] == 1]:
        yield (
            f"With one run, the intervals of {listed(single)} cover only the luck of {episodes}, "
            "and say nothing of how another training run would do."
        )
    if copies := [ego for ego in egos if distinct[ego] < len(record.egos[ego])]:
        yield f"Some runs of {listed(copies)} are one policy, and count once in the intervals."


def _scores(scores: pl.DataFrame, references: pl.DataFrame) -> TextTable:
    shared, rows = bool((references["vote"] < 1).any()), []
    for (ego,), own in scores.group_by("ego", maintain_order=True):
        measures = own.to_dicts()
        one_vote = [estimate(measures[0], "one_vote")] * shared
        rows.append(
            [
                str(ego),
                str(own["runs"][0]),
                *(estimate(row, "value") for row in measures),
                *one_vote,
            ]
        )
    header = [
        "ego",
        "runs",
        "mean",
        "IQM",
        "optimality gap",
        "BR-Prox",
        *["mean, near copies as one"] * shared,
    ]
    count = f"{len(references)} teammate{'s' * (len(references) != 1)}"
    return TextTable(f"Normalised return with {count}, with 95% intervals", header, rows)


def _better_first(contrasts: pl.DataFrame) -> pl.DataFrame:
    chance = pl.col("probability_of_improvement")
    return contrasts.filter((chance > 0.5) | ((chance == 0.5) & (pl.col("ego") < pl.col("versus"))))


def _groups(groups: pl.DataFrame) -> TextTable:
    rows = [
        [
            ", ".join(own["teammates"][0]),
            *(estimate(row, "score", 2) for row in own.to_dicts()),
        ]
        for own in groups.partition_by("teammates", maintain_order=True)
    ]
    header = ["teammates", *groups["ego"].unique(maintain_order=True)]
    return TextTable("Normalised return with each group of alike teammates", header, rows)


def _returns(returns: pl.DataFrame, references: pl.DataFrame) -> TextTable:
    means = returns.group_by("teammate", "ego").agg(pl.mean("mean_return")).rows()
    found, egos = (
        {(name, ego): mean for name, ego, mean in means},
        returns["ego"].unique(maintain_order=True),
    )
    rows = [
        [name, *(number(value, "z.4g") for value in (top, *(found[name, ego] for ego in egos)))]
        for name, top in references["teammate", "reference"].rows()
    ]
    return TextTable(
        "Mean return with each teammate, not normalised", ["teammate", "reference", *egos], rows
    )
