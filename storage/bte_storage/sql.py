"""DuckDB over a study's views."""

import glob
import re

import duckdb
import numpy as np
import pyarrow as pa

from bte_schemas.config import SPLITS
from bte_schemas.errors import InputError, suggest
from bte_storage.views import SELECTED, STORED, Views, later_columns

_NUMBER_TYPES = {
    "int8": "TINYINT",
    "uint8": "UTINYINT",
    "int16": "SMALLINT",
    "int32": "INTEGER",
    "int64": "BIGINT",
    "float32": "FLOAT",
    "float64": "DOUBLE",
}


def query(views: Views, statement: str) -> pa.Table:
    # DuckDB would otherwise download an extension for any function or URL that needs one.
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        # In Jupyter without ipywidgets it is off, and DuckDB refuses to have it set at all.
        if connection.sql("SELECT current_setting('enable_progress_bar')").fetchall() == [(True,)]:
            connection.execute("SET enable_progress_bar = false")
        if not views.study.folder.local:
            connection.register_filesystem(views.study.folder.fs)
        unavailable: dict[str, InputError] = {}
        # Each view's files are read to verify them, so only those that the query can mean are made.
        listing = re.search("show|describe|schema|catalog|duckdb_", statement, re.IGNORECASE)
        for view in (
            name for name in views.names if listing or re.search(rf"(?i)\b{name}\b", statement)
        ):
            try:
                connection.execute(f"CREATE VIEW {view} AS {_definition(connection, views, view)}")
            except InputError as error:
                unavailable[view] = error
            except duckdb.Error as error:
                remedy = (
                    "Run the study to rebuild it." if view not in STORED else views.record.remedy
                )
                unavailable[view] = InputError(f"{error}\n{remedy}")
        if not statement.strip():
            raise InputError("The query is empty. Try: SELECT * FROM pairs")
        try:
            relation = connection.sql(statement)
            return pa.table({}) if relation is None else relation.to_arrow_table()
        except duckdb.Error as error:
            for view, reason in unavailable.items():
                if f"table with name {view} does not exist" in str(error).lower():
                    raise reason from None
            unknown = re.search(r"Table with name (\S+) does not exist", str(error))
            hint = unknown and f"There is no table {unknown[1]}. {suggest(unknown[1], views.names)}"
            raise InputError(hint or str(error)) from None


def _definition(connection: duckdb.DuckDBPyConnection, views: Views, view: str) -> str:
    literals = (
        str(duckdb.ConstantExpression(glob.escape(url))) for url in views.verified_urls(view)
    )
    rows = f"read_parquet([{', '.join(literals)}], hive_partitioning = false)"
    if later := later_columns(view, connection.sql(f"FROM {rows}").columns):
        added = zip(later.to_pylist()[0].items(), connection.from_arrow(later).types, strict=True)
        constants = (
            f"{duckdb.ConstantExpression(x)}::{kind} AS {name}" for (name, x), kind in added
        )
        rows = f"(SELECT *, {', '.join(constants)} FROM {rows})"
    if view in SELECTED:
        counts = views.record.config.episodes
        cases = " ".join(f"WHEN '{split}' THEN {counts.of(split)}" for split in SPLITS)
        rows += f" WHERE episode_index < CASE split {cases} END"
    if view == "texts":
        return f"SELECT episode_id, unnest(texts, recursive := true) FROM {rows}"
    if view != "steps":
        return f"SELECT * FROM {rows}"
    layout = views.record.obs
    size = np.dtype(layout.dtype).itemsize
    # A frame is little-endian, and a cast from BIT reads the high byte first.
    number = " || ".join(f"frame[i + {byte}:i + {byte}]" for byte in range(size, 0, -1))
    numbers = (
        f"({number})::BIT::{_NUMBER_TYPES[layout.dtype]} "
        f"FOR i IN range(0, {size * len(layout.names)}, {size})"
    )
    return f"""
        SELECT episode_id, t, [{numbers}] AS obs, actions, reward, action_values
        FROM (
            SELECT episode_id, unnest(range(length)) AS t, unnest(obs) AS frame,
                   unnest(actions) AS actions, unnest(rewards) AS reward,
                   unnest(action_values) AS action_values
            FROM {rows}
        )
    """


def matching(rows: pa.Table, condition: str) -> pa.ChunkedArray:
    """Which rows meet an SQL condition. It may come with a copied study, so it can read no file."""
    with duckdb.connect(config={"enable_external_access": False}) as connection:
        try:
            flags = connection.from_arrow(rows).select(duckdb.SQLExpression(condition))
            if flags.types != ["BOOLEAN"] or len(found := flags.to_arrow_table()) != len(rows):
                raise duckdb.Error("it is not true or false for each episode")
        except duckdb.Error as error:
            cause = " ".join(str(error).partition("\n\n")[0].split())
            raise InputError(
                f"--where cannot be used: {cause[:300].rstrip('.')}. Write a condition, such as "
                "\"split = 'test'\", with text in single quotes."
            ) from None
    return found.column(0).fill_null(False)
