"""Other tools' files: real samples, and what their own packages write."""

import json
import pickle
import subprocess
import warnings
from pathlib import Path

import gymnasium as gym
import jax
import minari
import numpy as np
import pandas as pd
import polars as pl
import pytest
from minari.data_collector import EpisodeBuffer

import bte_pipelines
from bte.games.base import observe
from bte.games.overcooked.layout import CHANNELS, POT
from bte.games.overcooked.rules import NOTHING, POT_EMPTY
from bte.games.registry import GAMES
from bte_pipelines import InputError, import_episodes, import_lerobot, import_minari, run
from stand_in_hub import environment_for, hub
from support import BTE, bte, whole_episodes_of


@pytest.fixture(scope="module")
def recorded(reference):
    return reference.parent / "recorded"


@pytest.mark.parametrize(
    ("kind", "source", "options", "counts"),
    [
        ("jaxaht", "people_lbf", {}, (162, 3898, 73.5)),
        ("jaxaht", "people_lbf/trajectories.pkl", {"view": "people"}, (162, 3898, 73.5)),
        ("overcooked", "overcooked/trials_2019.csv", {}, (6, 1500, 80)),
        ("overcooked", "overcooked/trials_2020.csv", {}, (1, 220, 102)),
        ("minari", "minari", {}, (30, 972, 972)),
        ("lerobot", "lerobot", {}, (6, 2399, 0)),
        (
            "steps",
            "football/events.csv",
            {"episode": "Period", "agent": "From", "action": "Type", "labels": ["Team"]},
            (50, 1745, 0),
        ),
    ],
)
def test_real_samples_have_their_counted_values(lake, recorded, kind, source, options, counts):
    getattr(bte_pipelines, f"import_{kind}")(recorded / source, name="s", lake=lake, **options)

    totals = lake.table("s", "episodes").select(pl.len(), pl.sum("length", "episode_return"))
    assert totals.collect().row(0) == pytest.approx(counts)


def test_peoples_trials_are_frames_that_the_bundled_game_would_give(lake, recorded):
    source, checked = recorded / "overcooked" / "trials_2019.csv", 0
    bte_pipelines.import_overcooked(source, name="all", lake=lake)
    for layout in lake.table("all", "episodes").collect()["layout"].unique():
        bte_pipelines.import_overcooked(source, name=layout, lake=lake, layout=layout)
        game = GAMES[layout]
        assert lake.study(layout).record().obs.names == list(game.obs_names)
        for episode in whole_episodes_of(lake, layout):
            checked += 1
            assert game.recognises(episode["obs"])
            assert _agrees_until(game, episode) == 250
    assert checked == 6


def _agrees_until(game, episode):
    """The first step at which the game's rules, given the same actions, show another frame."""
    frames = episode["obs"].reshape(len(episode["obs"]), -1, len(CHANNELS))
    cells = np.array([frames[0, :, CHANNELS.index(who)].argmax() for who in ("self", "other")])
    pots = np.full(len(game.layout.cells(POT)), POT_EMPTY, np.int32)
    state = game.kitchen(cells.astype(np.int32), np.int32([0, 0]), np.int32([NOTHING] * 2), pots)

    def step(state, actions):
        return game.step(state, tuple(actions))[0], observe(game, state, 0)

    seen = jax.lax.scan(step, state, np.int32(episode["actions"]))[1]
    return np.append((seen == episode["obs"]).all(1), False).argmin()


def test_one_trial_for_each_pair_of_people_gives_a_map_of_them_all(lake, recorded):
    source = recorded / "overcooked" / "trials_2019.csv"
    layout = pd.read_csv(source)["layout_name"][0]
    bte_pipelines.import_overcooked(source, name="s", lake=lake, layout=layout, window=10)

    outcome = run("s", lake=lake, overrides={"train.epochs": 1})

    mapped = outcome.table("tsne").collect()
    assert mapped["teammate"].value_counts()["count"].to_list() == [25] * 3
    assert mapped.group_by("teammate").agg(pl.n_unique("split"))["split"].max() == 1


@pytest.mark.parametrize("form", ["hdf5", "arrow", "parquet"])
def test_what_minari_writes_for_two_agents_reads_back(lake, tmp_path, monkeypatch, form):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    rng, agents = np.random.default_rng(0), ("a", "b")
    spaces = {
        "observation_space": gym.spaces.Dict(dict.fromkeys(agents, gym.spaces.Box(0, 1, (2,)))),
        "action_space": gym.spaces.Dict(dict.fromkeys(agents, gym.spaces.Discrete(3))),
    }
    buffers = {
        name: [
            EpisodeBuffer(
                observations={a: rng.random((steps + 1, 2), np.float32) for a in agents},
                actions={a: rng.integers(0, 3, steps) for a in agents},
                rewards=[0.5] * steps,
                terminations=[False] * (steps - 1) + [steps == 2],
                truncations=[False] * (steps - 1) + [steps != 2],
            )
            for steps in (2, 3, 4)
        ]
        for name in ("keen-v0", "lazy-v0")
    }
    with warnings.catch_warnings(action="ignore"):
        for name, episodes in buffers.items():
            minari.create_dataset_from_buffers(name, episodes, data_format=form, **spaces)

    import_minari(tmp_path, name="s", lake=lake)

    given = [(name, episode) for name, episodes in buffers.items() for episode in episodes]
    for stored, (name, episode) in zip(whole_episodes_of(lake, "s"), given, strict=True):
        assert (stored["teammate"], stored["terminated"]) == (name, episode.terminations[-1])
        assert stored["obs"].tolist() == np.hstack([*episode.observations.values()]).tolist()
        assert stored["actions"] == np.column_stack([*episode.actions.values()]).tolist()


def test_a_lerobot_3_dataset_has_many_episodes_in_a_file(lake, tmp_path):
    for folder in ("meta", "data/chunk-000"):
        (tmp_path / folder).mkdir(parents=True)
    features = {
        "observation.state": {
            "dtype": "float32",
            "shape": [2],
            "names": {"motors": ["hip", "toe"]},
        },
        "observation.images.top": {"dtype": "video", "shape": [9, 9, 3]},
        "action": {"dtype": "float32", "shape": [2], "names": None},
    }
    info = {"codebase_version": "v3.0", "total_frames": 12, "features": features}
    (tmp_path / "meta/info.json").write_text(json.dumps(info))
    pd.DataFrame({"task_index": [0, 1]}, ["push", "pull"]).to_parquet(
        tmp_path / "meta/tasks.parquet"
    )
    at, state = np.arange(12), np.arange(24, dtype=np.float32).reshape(12, 2)
    columns = {"episode_index": at // 3, "frame_index": at % 3, "task_index": at // 6}
    frames = pl.DataFrame(columns | {"observation.state": state, "action": -state})
    frames[:6].write_parquet(tmp_path / "data/chunk-000/file-000.parquet")
    with pytest.raises(InputError, match="6 of its 12 frames"):
        import_lerobot(tmp_path, name="s", lake=lake)
    frames[6:].write_parquet(tmp_path / "data/chunk-000/file-001.parquet")

    import_lerobot(tmp_path, name="s", lake=lake)

    stored = whole_episodes_of(lake, "s")
    assert lake.study("s").record().obs.names == ["hip", "toe"]
    assert [episode["teammate"] for episode in stored] == ["push", "push", "pull", "pull"]
    assert np.vstack([episode["obs"] for episode in stored]).tolist() == state.tolist()
    assert stored[1]["action_values"] == (-state[3:6, None]).tolist()


OBS = np.arange(6 * 4 * 2 * 3).reshape(6, 4, 2, 3)
"""Six episodes of three steps, with a final observation, for two agents."""
ACTIONS, REWARDS = OBS[:, :3, :, 0] % 5, OBS[:, :3, :, 1] / 2


def by_agent(array):
    return {"a": array[..., 0, :] if array is OBS else array[..., 0]} | {
        "b": array[..., 1, :] if array is OBS else array[..., 1]
    }


SHAPES = {
    "an agent axis": {"obs": OBS, "actions": ACTIONS, "rewards": REWARDS, "map": np.eye(9)},
    "dicts by agent": {
        "obs": by_agent(OBS),
        "actions": by_agent(ACTIONS),
        "rewards": by_agent(REWARDS),
    },
    "a list of episodes": [
        {"observations": o, "actions": a, "rewards": r}
        for o, a, r in zip(OBS, ACTIONS, REWARDS, strict=True)
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_teams_episodes_read_the_same_in_any_shape(lake, tmp_path, shape):
    (tmp_path / "e.pkl").write_bytes(pickle.dumps(SHAPES[shape]))

    import_episodes(tmp_path / "e.pkl", name="s", lake=lake)

    for number, stored in enumerate(whole_episodes_of(lake, "s")):
        assert stored["length"] == 3
        assert stored["obs"].tolist() == OBS[number].reshape(4, -1).tolist()
        assert stored["actions"] == ACTIONS[number].tolist()
        assert stored["rewards"] == REWARDS[number].mean(1).tolist()
    assert number == 5


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("kind", ["episodes", "jaxaht", "overcooked"])
def test_no_import_runs_a_pickles_code(lake, tmp_path, kind):
    (tmp_path / "trajectories.pkl").write_bytes(pickle.dumps([Trap(tmp_path / "ran")]))

    reply = bte(lake, "import", kind, tmp_path / "trajectories.pkl", "--name", "s")

    assert reply.code == 2
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", ["episodes", "steps", "minari", "lerobot", "overcooked"])
def test_an_unknown_file_gets_the_list_of_formats(lake, tmp_path, kind):
    (tmp_path / "book.xlsx").write_bytes(b"PK\3\4")

    reply = bte(lake, "import", kind, tmp_path / "book.xlsx", "--name", "s")

    assert reply.code == 2
    assert all(f"{name}: " in reply.err for name in ("steps", "minari", "lerobot", "episodes"))


def test_agents_keep_their_seats_whatever_order_a_dict_has_them_in(lake):
    obs, taken = {"a": [[0]] * 2, "b": [[1]] * 2}, {"b": [1, 1], "a": [0, 0]}

    import_episodes([{"obs": obs, "actions": taken}] * 3, name="s", lake=lake)

    assert [e["actions"] for e in whole_episodes_of(lake, "s")] == [[[0, 1]] * 2] * 3


STEPS, AT = np.array([2, 3, 4, 3]), np.arange(5)
SEEN = 1.0 + np.arange(4 * 5 * 2).reshape(4, 5, 2)
REAL, LAST = STEPS[:, None] > AT, STEPS[:, None] - 1 == AT
LAYOUTS = {
    "flags that stay up": {"obs": SEEN, "rewards": np.ones((4, 5)), "dones": ~REAL | LAST},
    "zeros after a flag": {"obs": SEEN * REAL[..., None], "rewards": 1.0 * REAL, "dones": LAST},
    "PyMARL's": {
        "obs": SEEN[..., None],
        "actions": np.ones((4, 5, 2, 1), int),
        "reward": np.ones((4, 5, 1)),
        "terminated": LAST[..., None],
        "filled": (STEPS[:, None] >= AT)[..., None],
    },
    "a team's steps, joined": {
        "obs": SEEN[REAL][..., None],
        "rewards": np.ones((12, 2)),
        "dones": LAST[REAL],
    },
    "Stable-Baselines'": {
        "obs": SEEN[REAL],
        "next_observations": SEEN[REAL] + 2,
        "rewards": np.ones(12),
        "episode_starts": np.tile(AT == 0, (4, 1))[REAL],
    },
    "numbered groups": {
        "data": {
            f"demo_{9 + n}": {"obs": SEEN[n, :t], "rewards": [1] * t} for n, t in enumerate(STEPS)
        }
    },
    "steps under a key": {
        "meta": {"game": "x"},
        "episodes": [
            {"steps": [{"obs": o, "reward": 1} for o in SEEN[n, :t]]} for n, t in enumerate(STEPS)
        ],
    },
}


@pytest.mark.parametrize("layout", [*LAYOUTS, "a file each"])
def test_episodes_end_where_their_source_says(lake, tmp_path, layout):
    for number, steps in enumerate(STEPS):
        np.savez(tmp_path / f"{number}.npz", obs=SEEN[number, :steps], rewards=np.ones(steps))

    import_episodes(LAYOUTS.get(layout, tmp_path), name="s", lake=lake)

    has_final = layout in ("PyMARL's", "Stable-Baselines'")
    for stored, seen, steps in zip(whole_episodes_of(lake, "s"), SEEN, STEPS, strict=True):
        assert (stored["length"], stored["episode_return"]) == (steps, steps)
        assert stored["obs"][: steps + has_final].tolist() == seen[: steps + has_final].tolist()


def test_a_row_that_goes_on_after_its_ending_is_refused(lake):
    with pytest.raises(InputError, match="is done at step 2, and goes on"):
        import_episodes({"obs": SEEN, "dones": LAST}, name="s", lake=lake)


def test_a_pickled_table_of_trials_reads_as_its_csv_does(lake, recorded, tmp_path):
    source = recorded / "overcooked" / "trials_2019.csv"
    table = pd.read_csv(source)
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), object))
    table.set_axis(table.columns.astype(object), axis=1).to_pickle(tmp_path / "trials.pickle")

    for name, path in {"csv": source, "pickle": tmp_path / "trials.pickle"}.items():
        bte_pipelines.import_overcooked(path, name=name, lake=lake)

    one, other = (lake.table(name, "episodes").sort("source_index") for name in ("csv", "pickle"))
    assert one.select("obs", "actions").collect().equals(other.select("obs", "actions").collect())


def test_datasets_on_the_hub_are_labelled_by_their_folders(lake, recorded, tmp_path):
    source = ["minari", "hf://datasets/lab/agents"]
    with hub(recorded / "minari") as endpoint:
        command = [BTE, "import", *source, "--name", "s", "--lake", lake.url]
        done = subprocess.run(command, env=environment_for(endpoint, tmp_path), capture_output=True)

    assert done.returncode == 0, done.stderr
    returns = lake.table("s", "episodes").group_by("teammate").agg(pl.sum("episode_return"))
    assert sorted(returns.collect()["episode_return"]) == [356, 616]
