"""The teammates that best stand for the roster, as text."""

import polars as pl

from bte_pipelines.report.text_table import TextTable, or_undefined
from bte_schemas.tables import Row

_LEAST_TAU_GAIN = 0.01


def coverage_table(coverage: pl.DataFrame) -> TextTable:
    figures = {"coverage": "coverage", "a random K": "random_coverage"}
    figures |= {"tau": "tau", "a random K's": "random_tau"} if coverage["tau"].count() else {}
    columns = {"K": "{k}", **{heading: or_undefined(name) for heading, name in figures.items()}}
    columns["teammates"] = lambda row: ", ".join(row["teammates"])
    return TextTable.of("The K teammates that best stand for the roster", coverage, columns)


def stand_in_table(chosen: Row) -> TextTable:
    each = zip(chosen["teammates"], chosen["weights"], chosen["stands_for"], strict=True)
    return TextTable(
        "Who stands for whom. Weigh an agent's return with each by its weight",
        ["teammate", "weight", "stands also for"],
        [
            [name, f"{weight:.3f}", ", ".join(other for other in members if other != name) or "-"]
            for name, weight, members in each
        ],
    )


def of_selection(chosen: Row, teammates: int) -> str:
    k, tau, random_tau = chosen["k"], chosen["tau"], chosen["random_tau"]
    covers = (
        f"{chosen['coverage']:z.0%} of the roster's behaviour, where a random {k} "
        f"cover{'s' * (k == 1)} {chosen['random_coverage']:z.0%}."
    )
    if k == teammates:
        return "That is the whole roster."
    if tau is None:
        return (
            f"This set covers {covers} How well it ranks agents is not known: that takes returns "
            "that differ, with three partners who played with every teammate."
        )
    how = "better" if tau > random_tau + _LEAST_TAU_GAIN else "no better"
    return (
        f"This set ranks partners {how} "
        f"than a random {k}: Kendall's tau with the whole roster's ranking is {tau:z.2f} against "
        f"{random_tau:z.2f}, on partners that did not choose it. It covers {covers}"
    )
