"""JaxAHT's recordings of people who play Level-Based Foraging with its agents."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bte.games.registry import GAMES
from bte_pipelines.sources.importers.array_files import read_whole
from bte_pipelines.sources.importers.options import reading
from bte_pipelines.sources.importers.origin import Origin
from bte_pipelines.sources.importers.part import Part, by_episode, in_batches
from bte_pipelines.sources.importers.recording import Recording

FILE_NAME = "trajectories.pkl"
VIEWS = ("agents", "people")
_PIECE = 3
"""The numbers that show a food or a player. The last two pieces are the viewer and the other."""


def human_play(source: str, files: Sequence[Path], view: str) -> Recording:
    def parts() -> Iterator[Part]:
        for file in files:
            with reading(file):
                first, sized = 0, ((e, 4 * np.asarray(e["obs"]).nbytes) for e in read_whole(file))
                for batch in in_batches(sized):
                    yield _part(batch, Origin(str(file), first), view)
                    first += len(batch)

    label = "agent_type" if view == "agents" else "player"
    return Recording(source, parts(), [label], together="session_id")


def _part(episodes: Sequence[Mapping[str, Any]], origin: Origin, view: str) -> Part:
    obs, seats = [np.asarray(episode["obs"]) for episode in episodes], ["actions", "ai_actions"]
    if view == "agents":
        obs = [
            np.hstack([o[:, : -2 * _PIECE], o[:, -_PIECE:], o[:, -2 * _PIECE : -_PIECE]])
            for o in obs
        ]
        seats.reverse()
    obs = [o if (o % 1).any() else o.astype(int) for o in obs]
    taken = [np.column_stack([episode[seat] for seat in seats]) for episode in episodes]
    rewards = [np.asarray(episode["rewards"]) for episode in episodes]
    about = [
        {
            key: value
            for key, value in (episode.get("config", {}) | {**episode}).items()
            if np.isscalar(value)
        }
        for episode in episodes
    ]
    columns = pl.DataFrame(about, infer_schema_length=None).with_columns(
        actions=by_episode(np.concatenate(taken), np.array(list(map(len, taken)))),
        rewards=by_episode(np.concatenate(rewards), np.array(list(map(len, rewards)))),
        # `dones` is true of a time-out too, and only the last food ends an episode with a reward.
        terminated=pl.Series([bool(e["dones"][-1] and e["rewards"][-1] > 0) for e in episodes]),
        **({"player": pl.lit("people")} if view == "people" else {}),
    )
    fitting = [g.obs_names for n, g in GAMES.items() if len(g.obs_names) == obs[0].shape[1]]
    return Part.of(origin, obs, columns, fitting[0] if fitting else None)
