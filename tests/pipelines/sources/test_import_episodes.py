import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from bte_pipelines import InputError, import_episodes, replay, run
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.tables.sequences import read_sequences
from bte_storage import Study
from support import bte, rows


def recorded(count=20):
    obs = [np.arange(2.0 * (1 + i % 3)).reshape(-1, 2) + i for i in range(count)]
    return {"obs": obs, "team": ["a", "b"] * (count // 2)}


def stored_obs(lake, study="s"):
    steps = lake.table(study, "steps").join(lake.table(study, "episodes"), on="episode_id")
    return steps.sort("source_index", "t").collect()["obs"].to_list()


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["i1", "u1", "i2", "u2", "i8", "f4", "f8", "?"]).flatmap(
        lambda kind: arrays(
            kind,
            (3, 2, 2),
            elements={"allow_nan": False, "min_value": -(2.0**100), "max_value": 2.0**100}
            if kind[0] == "f"
            else {"min_value": -(2**62), "max_value": 2**62}
            if kind == "i8"
            else None,
        )
    )
)
def test_numbers_come_back_the_same_from_polars_and_duckdb(lake, obs):
    import_episodes({"obs": obs, "team": [7] * 3}, name="s", lake=lake, replace=True)

    query = "SELECT steps.obs FROM steps JOIN episodes USING (episode_id) ORDER BY source_index, t"
    from_sql = [row["obs"] for row in json.loads(bte(lake, "sql", "s", query, "--format=json").out)]
    assert stored_obs(lake) == from_sql == obs.reshape(-1, 2).tolist()


@pytest.mark.parametrize("form", ["parquet", "joined", "padded"])
def test_every_file_form_gives_the_same_ragged_episodes(lake, tmp_path, form):
    obs, team = recorded().values()
    lengths, path = (
        [len(steps) for steps in obs],
        tmp_path / ("e.parquet" if form == "parquet" else "e.npz"),
    )
    if form == "parquet":
        pl.DataFrame({"Obs": [steps.tolist() for steps in obs], "team": team}).write_parquet(path)
    else:
        padded = [
            np.pad(steps, ((0, 3 - len(steps)), (0, 0)), constant_values=np.nan) for steps in obs
        ]
        np.savez(
            path,
            obs=np.concatenate(obs) if form == "joined" else padded,
            lengths=lengths,
            team=team,
        )

    reply = bte(lake, "import", "episodes", path, "--name", "s")

    assert reply.code == 0, reply.err
    assert stored_obs(lake) == np.concatenate(obs).tolist()
    assert rows(lake, "s").sort("source_index")["teammate"].to_list() == team


def test_the_split_is_seeded_and_stratified(lake):
    for name, seed in (("s", 0), ("same", 0), ("other", 1)):
        import_episodes(recorded(), name=name, lake=lake, seed=seed)

    first, same, other = (rows(lake, name).sort("source_index") for name in ("s", "same", "other"))

    assert first["split"].equals(same["split"])
    assert not first["split"].equals(other["split"])
    assert set(first.group_by("teammate", "split").len().select("split", "len").rows()) == {
        ("train", 7), ("val", 1), ("test", 2),
    }  # fmt: skip


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("obs", [[1.0, np.nan]], "holds NaN"),
        ("obs", [[1.0, 1e300]], "too large"),
        ("obs", [[1.0, 2.0, 3.0]], "has observations of width 3"),
        ("obs", [[1.0, 2.0], [3.0]], "has steps of mixed widths"),
        ("obs", [], "is empty"),
        ("team", None, "has no team"),
        ("split", "later", "has a split other than"),
        ("episode_id", "0", "repeats an episode_id"),
    ],
)
@pytest.mark.parametrize("as_table", [False, True])
def test_a_bad_episode_is_refused_by_number(lake, column, value, cause, as_table):
    columns = recorded() | {
        "split": ["Train", "test "] * 10,
        "episode_id": list(map(str, range(20))),
    }
    columns["obs"] = [steps.tolist() for steps in columns["obs"]]
    columns[column][13] = value

    with pytest.raises(InputError, match=f"Episode 13 of the episodes .*{cause}"):
        import_episodes(pl.DataFrame(columns) if as_table else columns, name="s", lake=lake)

    assert not Path(lake.url).exists()


def test_object_arrays_are_refused_rather_than_unpickled(lake, tmp_path):
    np.savez(tmp_path / "e.npz", obs=np.array(recorded()["obs"], object))

    with pytest.raises(InputError, match="object arrays"):
        import_episodes(tmp_path / "e.npz", name="s", lake=lake)


def test_an_import_that_fails_while_writing_leaves_no_study(lake, monkeypatch):
    def fill_the_disk(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(Study, "list_shards", fill_the_disk)
        with pytest.raises(OSError, match="No space"):
            import_episodes(recorded(), name="s", lake=lake)

    assert (lake.studies(), list(Path(lake.url).rglob("*.parquet"))) == ([], [])
    import_episodes(recorded(), name="s", lake=lake)


def test_several_labels_make_one_class_and_stay_columns(lake):
    import_episodes(
        recorded(12) | {"level": [-1, -1, 2, 2] * 3}, name="s", lake=lake, labels=["team", "level"]
    )

    classes = rows(lake, "s").select("teammate", "team", "level", "partner").unique()

    assert ("a / level=-1", "a", -1, None) in classes.rows()
    assert len(classes) == 4


@pytest.mark.soak
def test_an_incomplete_grid_of_pairs_with_rewards_reaches_the_report(lake):
    pairs = [("a", "x"), ("a", "y"), ("b", "y")] * 30
    obs = [np.full((3, 2), [ord(teammate), ord(partner)]) for teammate, partner in pairs]
    teammates, partners = map(list, zip(*pairs, strict=True))
    columns = {
        "obs": obs,
        "teammate": teammates,
        "partner": partners,
        "rewards": [[0, 1, 0.5]] * 90,
    }
    import_episodes(columns | {"split": ["train"] * 60 + ["test"] * 30}, name="s", lake=lake)

    outcome = run("s", lake=lake)

    assert outcome.table("pairs").collect()["mean_return"].to_list() == [1.5] * 3
    assert outcome.table("accuracy").filter(split="test").collect()["correct"].to_list() == [10] * 3
    assert len(rows(lake, "s", "tsne")) == 90
    assert "Mean returns run from 1.500" in Path(outcome.report).read_text()


@pytest.mark.parametrize(
    ("given", "column", "stored"),
    [
        ([3, 300], "actions", [[3], [300]]),
        ([[1.0, 2.0], [0.0, np.nan]], "actions", [[1, 2], [0, None]]),
        ([[1, 2, 3], [4, None, 6]], "actions", [[1, 2, 3], [4, None, 6]]),
        ([1, 0.5], "action_values", [[[1.0]], [[0.5]]]),
        ([[1, -0.25], [0.5, 2]], "action_values", [[[1.0, -0.25]], [[0.5, 2.0]]]),
        ([[[0.5], [1]], [[2], [3]]], "action_values", [[[0.5], [1.0]], [[2.0], [3.0]]]),
    ],
)
@pytest.mark.parametrize("as_table", [False, True])
def test_actions_are_stored_as_they_were_given(lake, given, column, stored, as_table):
    columns = {"obs": [[[0], [1]]] * 3, "Actions": [given] * 3}

    import_episodes(pa.table(columns) if as_table else columns, name="s", lake=lake)

    other = ({"actions", "action_values"} - {column}).pop()
    assert rows(lake, "s").select(column, other).row(0) == (stored, None)
    assert rows(lake, "s", "steps").sort("episode_id", "t")[column][:2].to_list() == stored
    query = f"SELECT {column} AS a FROM steps ORDER BY episode_id, t LIMIT 2"
    assert [
        row["a"] for row in json.loads(bte(lake, "sql", "s", query, "--format=json").out)
    ] == stored


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([b"up", b"down"], "Give each step a number"),
        ([0.5, np.inf], "infinity"),
        ([[0.5], [1.0, 2.0]], "mixed lengths"),
        ([0.5] * 3, "another number of actions than of steps"),
        ([[0.5] * 1025] * 2, "limit of 1,024"),
    ],
)
def test_actions_that_cannot_be_stored_are_refused(lake, given, cause):
    with pytest.raises(InputError, match=cause):
        import_episodes(
            pa.table({"obs": [[[0], [1]]] * 3, "actions": [given] * 3}), name="s", lake=lake
        )


def test_the_encoder_reads_a_missing_action_as_missing(lake):
    actions = [[[7, 9], [None, 7]], None, [[9], [7, 7]]]
    columns = {"obs": [[[0], [1]]] * 3, "actions": actions, "split": ["train", "train", "test"]}
    import_episodes(pa.table(columns), name="s", lake=lake)
    inputs = Inputs.of(study := lake.study("s"), study.record())

    test, train = (read_sequences(inputs, shard, 2)[1] for shard in study.shards(inputs.record))

    assert train.actions.tolist() == [[0, 1], [-1, 0], [-1, -1], [-1, -1]]
    assert test.actions.tolist() == [[1, -1], [0, 0]]


@pytest.mark.parametrize(
    ("columns", "options", "teammates"),
    [
        ({}, {}, {"unlabelled"}),
        ({"note": ["same"] * 20}, {}, {"same"}),
        ({"run": list(map(str, range(20)))}, {"no_labels": True}, {"unlabelled"}),
        ({"teammate": list(map(str, range(20)))}, {"no_labels": True}, {"unlabelled"}),
        ({"teammate": ["a", "b"] * 10}, {"no_labels": True}, {"a", "b"}),
    ],
)
def test_an_import_with_nothing_to_name_is_unlabelled(lake, columns, options, teammates):
    import_episodes({"obs": recorded()["obs"], **columns}, name="s", lake=lake, **options)

    assert set(rows(lake, "s")["teammate"]) == teammates
    assert "trained without labels" in bte(lake, "sql", "s", "FROM accuracy").err
    assert ("Query its `clusters`" in bte(lake, "select", "s", "-k", 1).err) == (
        "unlabelled" in teammates
    )


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("train.reads=actions", "has none"), ("train.recipe=paper", "needs two classes")],
)
def test_settings_that_an_import_cannot_meet_are_refused_at_once(lake, setting, cause):
    import_episodes({"obs": recorded()["obs"]}, name="s", lake=lake)

    reply = bte(lake, "run", "s", "--set", setting)

    assert (reply.code, cause in reply.err) == (2, True)


@pytest.mark.parametrize("start", [1.7e9, 1_700_000_000, 1_700_000_000_000])
def test_large_numbers_are_stored_exactly_and_their_changes_reach_the_encoder(lake, start):
    times = start + np.arange(3)[:, None] * (0.25 if isinstance(start, float) else 1)
    given = {"rewards": [[0.1] * 3] * 3, "actions": [[0.1, 0.2, 0.3]] * 3}
    import_episodes({"obs": [times] * 3, **given}, name="s", lake=lake)
    inputs = Inputs.of(study := lake.study("s"), study.record())

    query = "SELECT obs[1] AS x, reward, action_values[1][1] AS a FROM steps LIMIT 3"
    from_sql = pl.DataFrame(json.loads(bte(lake, "sql", "s", query, "--format=json").out))
    read = read_sequences(inputs, study.shards(inputs.record)[0], 1)[1].frames.astype(np.float32)

    assert from_sql.rows() == [*zip(times[:, 0], [0.1] * 3, [0.1, 0.2, 0.3], strict=True)]
    assert stored_obs(lake)[:3] == times.tolist()
    assert rows(lake, "s", "steps")["action_values"][0].to_list() == [[0.1]]
    np.testing.assert_array_equal(np.diff(read, axis=0), np.diff(times, axis=0))


@pytest.mark.parametrize("name", ["lengths", "length", "Lengths", "episode length", "mask"])
@pytest.mark.parametrize("as_table", [False, True])
def test_padding_is_no_step_however_it_is_marked(lake, name, as_table):
    lengths = np.array([1, 3, 2])
    marks = (np.arange(3) < lengths[:, None]) if name == "mask" else lengths
    columns = {"obs": np.ones((3, 3, 2)), "Reward": np.ones((3, 3)), "action": np.ones((3, 3))}
    columns = {key: values.tolist() for key, values in (columns | {name: marks}).items()}

    import_episodes(pa.table(columns) if as_table else columns, name="s", lake=lake)

    stored = rows(lake, "s").sort("source_index")
    for found in (stored["length"], stored["episode_return"], stored["actions"].list.len()):
        assert found.to_list() == [1, 3, 2]


@pytest.mark.parametrize(
    ("name", "marks", "kept"),
    [
        ("mask", [[0, 1, 1], [1, 1, 1], [1, 0, 0]], [[1, 2], [0, 1, 2], [0]]),
        ("filled", [[[1, 0], [1, 1], [0, 0]], *[[[1, 1]] * 3] * 2], [[0, 1], *[[0, 1, 2]] * 2]),
        ("padding_mask", [[0, 0, 1], [0, 0, 0], [0, 1, 1]], [[0, 1], [0, 1, 2], [0]]),
        ("masks", [[1, 1, 0]] * 3, [[0, 1, 2]] * 3),
        ("mask", [[1, 1, 1], [1, 0, 1], [1, 1, 0]], "Episode 1 of .* a gap in its `mask`"),
    ],
)
@pytest.mark.parametrize("as_table", [False, True])
def test_a_mask_keeps_the_steps_that_it_marks(lake, name, marks, kept, as_table):
    steps = [[[0], [1], [2]]] * 3
    columns = {"obs": steps, "rewards": steps, "terminated": [[False] * 3] * 3, name: marks}
    source = pa.table(columns) if as_table else columns

    if isinstance(kept, str):
        with pytest.raises(InputError, match=kept):
            import_episodes(source, name="s", lake=lake)
    else:
        import_episodes(source, name="s", lake=lake)
        assert rows(lake, "s").sort("source_index")["rewards"].to_list() == kept
        assert stored_obs(lake) == [[step] for episode in kept for step in episode]


@pytest.mark.parametrize("form", ["arrays", "table", "joined"])
def test_returns_by_step_and_a_flag_by_episode_keep_their_names(lake, form):
    steps = {"obs": np.ones((3, 2, 1)), "reward": np.ones((3, 2)), "returns": [[2.0, 1.0]] * 3}
    steps["filled"] = [[True, True], [True, False], [True, True]]
    columns = {name: np.array(values).tolist() for name, values in steps.items()}
    if form == "joined":
        columns = {name: np.concatenate(v) for name, v in steps.items()} | {"lengths": [2] * 3}
    columns["valid"] = [True] * 3

    import_episodes(pa.table(columns) if form == "table" else columns, name="s", lake=lake)

    stored = rows(lake, "s").sort("source_index").select("episode_return", "returns", "valid")
    assert stored.rows() == [(total, [2, 1], True) for total in (2, 1, 2)]


def test_a_pandas_index_is_no_label_and_names_that_differ_in_case_stay_apart(lake, tmp_path):
    columns = {"obs": [[[1.0]]] * 6, "team": [1, 2] * 3, "Speed": 1.5, "speed": 2.5}
    frame = pd.DataFrame(columns | {"took": pd.Timedelta("6s")}, index=[9, 4, 7, 1, 2, 0])
    frame.to_parquet(tmp_path / "e.parquet")

    import_episodes(tmp_path / "e.parquet", name="s", lake=lake)

    query = "SELECT DISTINCT teammate, Speed, source_speed, took FROM episodes ORDER BY ALL"
    shown = bte(lake, "sql", "s", query, "--format=csv").out
    assert shown.split()[1:] == ["team=1,1.5,2.5,6.0", "team=2,1.5,2.5,6.0"]


def test_each_file_of_a_folder_keeps_its_columns_or_is_named(lake, tmp_path):
    def save(name, **columns):
        (file := tmp_path / "all" / name).parent.mkdir(parents=True, exist_ok=True)
        pl.DataFrame({"obs": [[[1.0]]] * 3} | columns).write_parquet(file)

    save("team=a/0.parquet", rewards=[[1.0]] * 3, split=["train"] * 3)
    save("team=a/1.parquet", reward=[2.0] * 3, Split=["test"] * 3, speed=[7] * 3)
    import_episodes(tmp_path / "all", name="s", lake=lake)
    save("team=a/00.parquet", split=["val"] * 3)

    assert set(rows(lake, "s").select("team", "split", "episode_return", "speed").rows()) == {
        ("a", "train", 1, None),
        ("a", "test", 2, 7),
    }
    with pytest.raises(InputError, match=r"Episode 0 of .*/00\.parquet has a return that is"):
        import_episodes(tmp_path / "all", name="t", lake=lake)


def test_columns_with_our_names_or_a_patterns_are_kept_and_text_ids_replay(lake):
    ids = [f"ep_{number}" for number in range(20)]
    odd = {name: [7, 8] * 10 for name in ("source_index", "_row", "*", "^t.*$")}
    import_episodes(recorded() | odd | {"episode_id": ids}, name="s", lake=lake, labels=["*"])

    stored = rows(lake, "s").sort("source_index")

    assert [stored.get_column(f"source_{name}").to_list() for name in odd] == [[7, 8] * 10] * 4
    assert replay("s", "ep_9", lake=lake).startswith(b"GIF")
    assert bte(lake, "compare", "s", "--by", "source_*").code == 0


def test_a_class_with_no_training_episodes_is_refused_unless_labels_are_ignored(lake):
    columns = recorded(6) | {"split": ["train", "test", "train", "test", "test", "val"]}

    with pytest.raises(InputError, match="The class 'b' has no training episodes"):
        import_episodes(columns, name="s", lake=lake)
    import_episodes(columns, name="s", lake=lake, no_labels=True)


def test_a_header_that_claims_more_than_the_file_holds_is_refused(lake, tmp_path):
    with zipfile.ZipFile(tmp_path / "e.npz", "w") as archive, archive.open("obs.npy", "w") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**5, 10**3, 10**3)}
        np.lib.format.write_array_header_1_0(file, header)

    assert bte(lake, "import", "episodes", tmp_path / "e.npz", "--name=s").code == 2
