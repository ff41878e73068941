"""Between trials and the lake's episode rows."""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from bte.boxnet import world
from bte.boxnet.story import Step, steps_of
from bte.boxnet.trial import Text, Trial
from bte.boxnet.world import Board, Cell
from bte_schemas.names import slug
from bte_schemas.record import ObsLayout
from bte_schemas.tables import TRIALS, Row
from bte_storage import Shard


def layout(shape: Cell) -> ObsLayout:
    names = [f"{item}_{row}_{col}" for row, col in np.ndindex(shape) for item in world.ITEMS]
    return ObsLayout(dtype="int8", names=names)


def grid_shape(obs: ObsLayout) -> Cell:
    row, col = obs.names[-1].split("_")[-2:]
    return int(row) + 1, int(col) + 1


def boards(row: Row, obs: ObsLayout) -> list[Board]:
    data = b"".join([*row["obs"], row["final_obs"]])
    return list(np.frombuffer(data, np.int8).reshape(-1, *grid_shape(obs), len(world.ITEMS)))


def story(row: Row) -> list[Step]:
    return list(steps_of([Text(**text) for text in row["texts"]], row["length"] + 1))


def trials_table(shard: Shard, trials: Sequence[tuple[Trial, Row]]) -> pa.Table:
    """Each trial comes with its factors. Those that are not ours become text columns."""
    rows = []
    for index, (trial, factors) in zip(shard.indices, trials, strict=True):
        delivered = [world.tally(codes)[0] for codes in trial.actions]
        rows.append(
            {
                "episode_id": f"{slug(shard.teammate)}/{shard.split}/{index}",
                "split": shard.split,
                "condition": shard.teammate,
                "episode_index": index,
                "length": len(trial.plans),
                "episode_return": sum(delivered),
                "terminated": trial.outcome == "converged",
                "outcome": trial.outcome,
                "obs": [board.tobytes() for board in trial.boards[:-1]],
                "final_obs": trial.boards[-1].tobytes(),
                "actions": [codes.tolist() for codes in trial.actions],
                "rewards": delivered,
                "plans": [None if plan is None else json.dumps(plan) for plan in trial.plans],
                "spy_agents": trial.spies,
                "texts": [text._asdict() for text in trial.texts],
                **factors,
            }
        )
    others = [(name, pa.string()) for name in rows[0] if name not in TRIALS.names]
    return pa.Table.from_pylist(rows, pa.schema([*TRIALS, *others]))
