"""How fast a study is collected, and how small it is."""

import time
import uuid
from pathlib import Path
from typing import Any

import polars as pl

from bte_pipelines import run
from bte_storage import Lake


def stored_steps_per_second(lake: Lake, preset: str, overrides: dict[str, Any]) -> float:
    """Of a whole run into an empty study, with planning, Ray and the Parquet write."""
    name, began = uuid.uuid4().hex, time.perf_counter()
    outcome = run(preset, name=name, lake=lake, overrides=overrides, until="collect")
    seconds = time.perf_counter() - began
    return outcome.table("episodes").select(pl.sum("length")).collect().item() / seconds


def bytes_per_step(lake: Lake, study: str) -> float:
    size = sum(path.stat().st_size for path in Path(lake.url, study).glob("episodes/**/*.parquet"))
    return size / lake.table(study, "episodes").select(pl.sum("length")).collect().item()
