"""What a comparison found, in a sentence or two."""

import polars as pl

from bte.analysis.compare.contrasts import REST, Contrasted
from bte.analysis.compare.design import Design
from bte.analysis.compare.measures import HORIZON
from bte.analysis.intervals import ALPHA
from bte_pipelines.report.comparison_text import counted_units, level_name, whose_agents
from bte_pipelines.report.text_table import decimals
from bte_pipelines.report.text_tables import partner_words
from bte_schemas.errors import listed
from bte_schemas.record import Comparison, StudyRecord
from bte_schemas.tables import Row

_CLEAR = pl.col("p_holm") < ALPHA


def answer(
    record: StudyRecord,
    asked: Comparison,
    design: Design,
    found: Contrasted,
    metric: str,
    lacking: int,
) -> str:
    """`lacking` is the number of episodes that have no value of the metric."""
    rows = found.contrasts.filter(metric=metric)
    if rows.is_empty():
        return f"{design.by} has one level here, so there is nothing to contrast."
    if (compared := rows.drop_nulls("effect")).is_empty():
        within = f" within one {listed(design.held_fixed)}" if design.held_fixed else ""
        return f"No two levels of {design.by} have a value of {metric}{within} to compare."
    ranks = _CLEAR.fill_null(False), pl.col("p_holm").is_not_null(), pl.col("effect").abs()
    row, clear = compared.sort(ranks).row(-1, named=True), len(rows.filter(_CLEAR))
    sentences = [contrast_in_words(record, design.by, row), basis(design, row, found.means)]
    if len(rows) > 1:
        tested = len(rows.drop_nulls("p_holm"))
        sentences.insert(
            0,
            f"{metric} differs clearly in {clear or 'none'} of {tested} contrasts by {design.by}. "
            f"The largest{' of those' * (0 < clear < len(rows))}:",
        )
    if lacking:
        sentences.append(
            f"{lacking:,} episodes have no {metric}, and leaving them out may bias it."
        )
    others = found.contrasts.filter(_CLEAR, pl.col("metric") != metric)["metric"]
    if names := others.unique(maintain_order=True).to_list():
        sentences.append(f"There are{' also' * bool(clear)} clear differences in {listed(names)}.")
    where = f"Where {asked.where}: " if asked.where else ""
    return where + " ".join(sentences).removesuffix(".") + f"{whose_agents(record)}."


def contrast_in_words(record: StudyRecord, by: str, row: Row) -> str:
    ours, theirs = (_phrase(record, by, row[side]) for side in ("level", "versus"))
    metric = row["metric"] + " (to the horizon)" * (row["scope"] == HORIZON)
    digits = decimals(row, "effect")
    first, second, gap = (f"{row[name]:z.{digits}f}" for name in ("mean", "mean_versus", "effect"))
    each = f"{metric} is {first} {ours} and {second} {theirs}"
    if row["p_holm"] is None:
        return f"{each}, with too few units for a test."
    if row["p_holm"] >= ALPHA:
        return f"{each}, which is no clear difference: {gap} ({how_sure(row, 1)})."
    sign, way = (1, "higher") if row["effect"] > 0 else (-1, "lower")
    return (
        f"{metric} is {gap.removeprefix('-')} {way} {ours} than {theirs}: {first} against {second} "
        f"({how_sure(row, sign)})."
    )


def _phrase(record: StudyRecord, by: str, level: str) -> str:
    own = f"with a teammate's own {partner_words(record)[0]}"
    special = {"own_br": (own, "with another's"), "spies": ("with spies", "without")}
    if by in special and level in ("true", "false"):
        return special[by][level == "false"]
    return f"for {level_name(record, by, level)}"


def how_sure(row: Row, sign: int) -> str:
    """The interval of `sign` times the effect, and the corrected p-value."""
    p_value = "p < 0.0001" if row["p_holm"] < 1e-4 else f"p = {row['p_holm']:.2g}"
    corrected = f"{p_value}{', Holm-corrected' * (row['p_holm'] > row['p_value'])}"
    if row["effect_low"] is None:
        return corrected
    low, high = sorted(sign * row[f"effect_{end}"] for end in ("low", "high"))
    digits = decimals(row, "effect")
    return f"95% interval {low:z.{digits}f} to {high:z.{digits}f}; {corrected}"


def basis(design: Design, row: Row, means: pl.DataFrame) -> str:
    """What the contrast rests on, and why the table of means may tell another story."""
    held = listed(design.held_fixed) if design.held_fixed else ""
    said = f"That rests on {counted_units(design.unit, row)}{', paired' * row['paired']}"
    said += f", with {held} held fixed." if held else "."
    if row["versus"] == REST or row["effect_low"] is None:
        return said
    ours, theirs = (
        means.filter(metric=row["metric"], scope=row["scope"], level=row[side]).row(0, named=True)
        for side in ("level", "versus")
    )
    if unused := ours["n"] + theirs["n"] - row["n"] - row["n_versus"]:
        said += f" {unused:,} episodes have no counterpart in the other level, and are left out."
    reach, digits = (row["effect_high"] - row["effect_low"]) / 4, decimals(row, "effect")
    shifts = ours["mean"] - row["mean"], theirs["mean"] - row["mean_versus"]
    if abs(shifts[0] - shifts[1]) > reach:
        said += (
            f" The plain means are {ours['mean']:z.{digits}f} against {theirs['mean']:z.{digits}f}"
        )
        doubt = f": if {held} is a result of {design.by} and no setting, add --no-hold."
        said += doubt if held else ", in which every episode weighs the same."
    return said
