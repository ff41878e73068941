"""Any stored episode as a GIF."""

import base64
from typing import Any

import polars as pl

from bte_pipelines.api.answers import open_inputs
from bte_pipelines.engine.capabilities import TEAMMATES
from bte_pipelines.executors.gpus import driver_on_cpu
from bte_pipelines.report.comparison_text import whose_agents
from bte_schemas.errors import InputError
from bte_schemas.tables import PAIR
from bte_storage import Lake
from bte_storage.lake import Where
from bte_storage.views import Views


class Gif(bytes):
    """A GIF file's bytes, which play in a notebook."""

    def _repr_html_(self) -> str:
        return f'<img alt="A replay" src="data:image/gif;base64,{base64.b64encode(self).decode()}">'

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(f"<a GIF of {len(self):,} bytes>")


@driver_on_cpu()
def replay(study: str, episode_id: str, *, lake: Where = None) -> Gif:
    """Do what `bte replay` does, whether or not the present settings select the episode."""
    from bte.figures.animation import gif

    inputs = open_inputs(found := Lake.of(lake).study(study))
    stored = Views(found, inputs.record).frame("stored_episodes")
    wanted = stored.filter(pl.col("episode_id").str.strip_chars() == episode_id.strip())
    whose = PAIR[:2] if inputs.has(TEAMMATES) else ["condition"]
    for *names, split, number in wanted.select(*whose, "split", "episode_index").collect().rows():
        series = (*(name or "" for name in [*names, None][:2]), split)
        for shard in found.shards(inputs.record):
            if shard.series == series and number in shard.indices:
                rows = found.read_shard(
                    shard, list({"length", "obs", *inputs.source.film_columns(inputs)})
                )
                (film,) = inputs.source.films(inputs, rows.slice(number - shard.first, 1))
                return Gif(gif(film, episode_id + whose_agents(inputs.record)))
    example = stored.select(pl.first("episode_id")).collect().item()
    raise InputError(
        f"Study {study!r} has no episode {episode_id[:200]!r}. "
        f"Give an episode_id, such as {example}."
    )
