"""What `bte select` prints. It is apart from the other commands' text, which needs JAX."""

import polars as pl

from bte_pipelines.cli.display import show
from bte_pipelines.report.selection_text import coverage_table, of_selection, stand_in_table
from bte_pipelines.report.text_table import TextTable
from bte_schemas.tables import Row


def after_select(chosen: Row, coverage: pl.DataFrame) -> None:
    table = coverage_table(coverage)
    tables = [TextTable("At each size", table.header[:-1], [row[:-1] for row in table.rows])]
    if chosen["weights"] is None:
        print("An earlier bte chose these, by coverage alone. Run the study for their weights.")
    else:
        print(of_selection(chosen, sum(map(len, chosen["stands_for"]))))
        tables.insert(0, stand_in_table(chosen))
    show(tables, ["Chosen:", *chosen["teammates"]])
