"""A study's tables as text, for the terminal and the report alike."""

from typing import Any

import polars as pl

from bte.analysis.accuracy import own_br_table
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.report.text_table import (
    UNDEFINED,
    Cell,
    TextTable,
    decimals,
    estimate,
    interval_of,
    number,
    or_undefined,
)
from bte_pipelines.tables.accuracy import pooled_accuracy
from bte_schemas.config import REPORTED_SPLITS
from bte_schemas.record import StudyRecord
from bte_schemas.tables import Row

_POOLS = {
    "all_pairs": "all pairs",
    "own_br": "own {}",
    "other_br": "other {}",
    "teammate_only": "teammate only",
    "partner_only": "partner only",
}


def partner_words(record: StudyRecord) -> tuple[str, str]:
    """What a teammate's partner is called, in full and in short."""
    if record.cross_play:
        return "copy", "copy"
    return ("best response", "BR") if record.has_best_responses else ("partner", "partner")


def summary_table(inputs: Inputs, with_baseline: bool) -> TextTable:
    train, test = (pooled_accuracy(inputs, "accuracy", split) for split in REPORTED_SPLITS)
    simple = [pooled_accuracy(inputs, "baseline")] if with_baseline else []
    group, short = inputs.record.group, partner_words(inputs.record)[1]
    names = _POOLS | (
        {"own_br": "self-play", "other_br": "cross-play"} if inputs.record.cross_play else {}
    )
    kind = f"intervals over the values of {group}" if group else "intervals"
    return TextTable(
        f"Accuracy, with 95% {kind}",
        ["", "train", "test", *(["baseline"] * len(simple)), "chance", "n_train", "n_test"],
        [
            [
                names[pool].format(short) if len(test) > 1 else "all classes",
                estimate(train[pool], "accuracy"),
                estimate(test[pool], "accuracy"),
                *(number(scores[pool]["accuracy"]) for scores in simple),
                number(test[pool]["chance"]),
                f"{train[pool]['n']:,}",
                f"{test[pool]['n']:,}",
            ]
            for pool in test
            if test[pool]["n"] and (inputs.task.own_pairs or pool != "other_br")
        ],
    )


def teammate_table(inputs: Inputs) -> TextTable:
    own = f"Each teammate with its own {partner_words(inputs.record)[0]}"
    columns: dict[str, Cell] = {
        "teammate": "{teammate}",
        **{split: interval_of(f"{split}_accuracy") for split in REPORTED_SPLITS},
        "gap": "{gap:+.3f}",
        "n_train": "{n_train:,}",
        "n_test": "{n_test:,}",
    }
    rows = own_br_table(inputs.table("accuracy").collect())
    own = own if inputs.task.own_pairs else "Each teammate, over all partners"
    return TextTable.of(own if inputs.task.paired else "Each class", rows, columns)


_PLAY: dict[str, Cell] = {
    "return": interval_of("mean_return"),
    "length": interval_of("mean_length", 1),
    "completed": interval_of("completion_rate"),
    "n": "{n:,}",
}


def play_table(inputs: Inputs) -> TextTable:
    if (
        inputs.task.paired
        and inputs.task.own_pairs < len(inputs.task.teammates)
        and not inputs.record.imported
    ):
        each = {"teammate": "{teammate}", "partner": "{partner}", **_PLAY}
        return TextTable.of("Play, with 95% intervals", inputs.table("pairs").collect(), each)
    others = pl.col("mean_return").filter(~pl.col("own_br")).mean().over("teammate")
    own = inputs.table("pairs").with_columns(others=others).filter(pl.col("own_br").fill_null(True))
    columns = {"teammate": "{teammate}", **_PLAY}
    if inputs.task.paired or inputs.record.imported:
        columns["return with the others"] = or_undefined("others")
    partnered = f" with its own {partner_words(inputs.record)[0]}" * inputs.task.paired
    return TextTable.of(f"Play{partnered}, with 95% intervals", own.collect(), columns)


def ceiling_table(inputs: Inputs) -> TextTable:
    accuracy, ceiling = (inputs.table(view).collect() for view in ("accuracy", "ceiling"))
    short = partner_words(inputs.record)[1]
    own = "in self-play" if inputs.record.cross_play else f"with its own {short}"
    headings = [own, f"with any {short.replace('copy', 'partner')}", "teammate only"]
    owned = inputs.task.own_pairs == len(inputs.task.teammates)
    shown = slice(0 if owned else 1 if inputs.task.paired else 2, None)

    def shares(counts: pl.DataFrame) -> list[tuple[Any, ...]]:
        n = pl.sum("n")
        pooled = [
            pl.col("correct").filter("own_br").sum() / pl.col("n").filter("own_br").sum(),
            pl.sum("correct").alias("pair") / n,
            pl.sum("correct_teammate") / n,
        ][shown]
        test = counts.filter(split="test")
        each = test.group_by("teammate").agg(pooled).sort("teammate")
        return [*each.rows(), ("all", *test.select(pooled).row(0))]

    return TextTable(
        "Test accuracy of the encoder, and its ceiling",
        ["teammate", *(each for heading in headings[shown] for each in (heading, "its ceiling"))],
        [
            [name, *(f"{share:.3f}" for both in zip(ours, best, strict=True) for share in both)]
            for (name, *ours), (_, *best) in zip(shares(accuracy), shares(ceiling), strict=True)
        ],
    )


def cluster_table(summary: pl.DataFrame) -> TextTable:
    columns: dict[str, Cell] = {
        "cluster": "{cluster}",
        "episodes": "{n:,}",
        "return": interval_of("mean_return"),
        "length": interval_of("mean_length", 1),
        "typical test episodes": lambda row: ", ".join(row["typical"] or []),
    }
    return TextTable.of("Each cluster, with 95% intervals", summary, columns)


def line_ups(labels: pl.DataFrame) -> list[tuple[str, float]]:
    """Each factor and its adjusted Rand index with the clusters, the best first."""
    factors = labels.filter(pl.n_unique("cluster") > 1).select("factor", "adjusted_rand").unique()
    return factors.sort("adjusted_rand", "factor", descending=[True, False]).rows()


def line_up_tables(labels: pl.DataFrame) -> list[TextTable]:
    tables = []
    for factor, agreement in line_ups(labels):
        ranked = labels.filter(factor=factor).sort("cluster", -pl.col("n"), "level")
        rows = []
        for (cluster,), levels in ranked.group_by("cluster", maintain_order=True):
            shares = levels.select("level", pl.col("n") / pl.sum("n")).head(3).rows()
            rows.append(
                [str(cluster), ", ".join(f"{level} ({part:.0%})" for level, part in shares)]
            )
        title = f"Clusters against {factor}: adjusted Rand index {agreement:z.2f}"
        tables.append(TextTable(title, ["cluster", "its commonest values"], rows))
    return tables


def audit_table(inputs: Inputs) -> TextTable:
    partner = partner_words(inputs.record)[0]
    columns = {
        "teammate": "{teammate}",
        "best response to" if inputs.record.has_best_responses else "partner": "{partner}",
        "own return": "{own_return:.3f}",
        "gain": interval_of("gain"),
        "Holm p": "{p_holm:.2g}",
    }
    title = f"Where another's {partner} does significantly better than a teammate's own"
    if inputs.record.cross_play:
        title = "Where a teammate does significantly better with another than in self-play"
    return TextTable.of(title, inputs.table("audit").filter("significant").collect(), columns)


def neighbours_table(neighbours: pl.DataFrame) -> TextTable:
    figures = ["distance", "separability", "named_share"]
    return TextTable(
        f"{neighbours['placed'][0]} against each teammate",
        ["teammate", "distance", "separability", "share named so by the encoder"],
        [[row["teammate"], *(number(row[n]) for n in figures)] for row in neighbours.to_dicts()],
    )


def placed_returns_table(returns: pl.DataFrame, record: StudyRecord) -> TextTable:
    partner = "with the best response to" if record.has_best_responses else "partner"
    columns = {partner: "{partner}", **_PLAY, "the roster's return": or_undefined("roster_return")}
    rows = returns.with_columns(pl.col("partner").fill_null("none"))
    return TextTable.of(f"How {returns['placed'][0]} played, with 95% intervals", rows, columns)


def matrix_table(title: str, matrix: Row) -> TextTable:
    rows = zip(matrix["rows"], matrix["cells"], strict=True)
    largest = max(abs(cell[0]) for row in matrix["cells"] for cell in row if cell)
    form = f"z.{decimals({'size': 0.999 * largest, 'size_low': None, 'size_high': None}, 'size')}f"
    empty = format(0, form) if title == "confusion" else ""
    cells = [[name, *(format(c[0], form) if c else empty for c in row)] for name, row in rows]
    return TextTable(title, ["", *matrix["columns"]], cells)


def descriptions_table(inputs: Inputs, what: str) -> TextTable:
    others = inputs.table("distances").filter(pl.col("teammate") != pl.col("other"))
    nearest = others.sort("distance", "other").unique("teammate", keep="first")
    rows = inputs.table("descriptions").join(nearest, "teammate", "left", maintain_order="left")
    columns: dict[str, Cell] = {what: "{teammate}", "what sets it apart": "{text}"}
    columns["most like"] = lambda row: row["other"] or UNDEFINED
    return TextTable.of(f"Each {what} against all the others", rows.collect(), columns)


def placed_labels_table(ranked: pl.DataFrame) -> TextTable:
    rows = []
    for (label,), own in ranked.group_by("placed", maintain_order=True):
        three = own.head(3).select("teammate", "distance").rows()
        nearest = ", ".join(f"{name} ({far:.2f})" for name, far in three)
        rows.append([str(label), f"{own['n'][0]:,}", nearest, own["fit"][0]])
    return TextTable(
        "Each label's nearest teammates", ["label", "episodes", "nearest", "fit"], rows
    )
