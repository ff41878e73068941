"""A folder that Hugging Face's `datasets` loads: a Parquet file a split, and a dataset card."""

from contextlib import ExitStack
from pathlib import Path

import jinja2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.exporters.rows import shard_rows
from bte_schemas.config import SPLITS
from bte_schemas.tables import FINAL_OBS, LEGAL, PARTNER_OBS

_SPLIT_NAMES = {"train": "train", "val": "validation", "test": "test"}
_MOST_NAMES_LISTED = 100


def entries(inputs: Inputs) -> list[str]:
    return ["README.md", "data"]


def write(inputs: Inputs, folder: Path) -> None:
    (folder / "data").mkdir()
    writers: dict[str, pq.ParquetWriter] = {}
    with ExitStack() as opened:
        for shard, stored in shard_rows(inputs):
            rows = _with_numbers(stored, inputs)
            if (split := _SPLIT_NAMES[shard.split]) not in writers:
                writer = pq.ParquetWriter(folder / _file(split), rows.schema, compression="zstd")
                writers[split] = opened.enter_context(writer)
            writers[split].write_table(rows)
    (folder / "README.md").write_text(_card(inputs, rows.schema.names), encoding="utf-8")


def _file(split: str) -> str:
    return f"data/{split}.parquet"


def _with_numbers(rows: pa.Table, inputs: Inputs) -> pa.Table:
    """The lake's frames are bytes, which mean nothing without its record."""
    dtype = inputs.record.obs.dtype
    columns = dict(zip(rows.column_names, (c.combine_chunks() for c in rows.columns), strict=True))
    if FINAL_OBS.name in columns:
        columns[FINAL_OBS.name] = _numbers(columns[FINAL_OBS.name], dtype)
    ours = ["obs", *[PARTNER_OBS.name] * inputs.record.stores_partner_obs]
    for name in filter(columns.__contains__, ours):
        edges = columns[name].offsets.to_numpy()
        frames = _numbers(columns[name].flatten(), dtype)
        columns[name] = pa.ListArray.from_arrays(edges - edges[0], frames)
    if not inputs.record.imported:
        columns.pop(LEGAL.name, None)
    return pa.table(columns)


def _numbers(frames: pa.Array, dtype: str) -> pa.Array:
    _, offsets, data = frames.buffers()
    edges = np.frombuffer(offsets, np.int32)[frames.offset :][: len(frames) + 1]
    values = np.frombuffer((data or b"")[edges[0] : edges[-1]], dtype)
    # A missing value is a NaN in a frame. Parquet's readers differ on float16.
    values = values.astype(np.float32) if values.dtype == np.float16 else values
    return pa.ListArray.from_arrays(
        (edges - edges[0]) // np.dtype(dtype).itemsize,
        pa.array(values, from_pandas=True),
        mask=frames.is_null(),
    )


def _card(inputs: Inputs, columns: list[str]) -> str:
    """It names no path, as a card is often published."""
    record = inputs.record
    counts = {_SPLIT_NAMES[split]: n for split in SPLITS if (n := record.count(split))}
    files = [{"split": split, "path": _file(split)} for split in counts]
    front = {
        "pretty_name": inputs.name,
        "task_categories": ["reinforcement-learning"],
        "tags": ["multi-agent", "bte"],
        "configs": [{"config_name": "default", "data_files": files}],
    }
    facts = {
        "game": "recorded elsewhere" if record.imported else Path(record.game_name).name,
        "seed": inputs.config.seed,
        "episodes": counts,
        "teammates": _some(inputs.config.names),
        "columns": columns,
        "observation": _some(record.obs.names),
    }
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."))
    return templates.get_template("card.md.jinja").render(
        front=yaml.safe_dump(front, sort_keys=False),
        name=inputs.name,
        facts=yaml.safe_dump(facts, sort_keys=False, default_flow_style=None, allow_unicode=True),
    )


def _some(names: list[str]) -> list[str]:
    more = len(names) - _MOST_NAMES_LISTED
    return names[:_MOST_NAMES_LISTED] + [f"and {more:,} more"] * (more > 0)
