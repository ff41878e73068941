import gzip
import json
import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bte_pipelines import InputError, import_steps, run
from bte_pipelines.sources.importers import csv_files, piles
from support import bte


def log(episodes=12):
    rows = [
        (e, t, e + t / 4, -t, ["left", "right"][t % 2], t / 2, "ab"[e % 2])
        for e in range(episodes)
        for t in range(2 + e % 11)
    ]
    names = ["Episode ID", "Step", "x", "y", "Action", "Reward", "Policy"]
    return pl.DataFrame(rows, names, orient="row")


def read_back(lake, study="s"):
    """The log again, as far as the lake can give it."""
    episodes = lake.table(study, "episodes").select(
        "episode_id", "Episode ID", "action_names", "teammate"
    )
    steps = lake.table(study, "steps").join(episodes, on="episode_id")
    return steps.sort("Episode ID", "t").select(
        "Episode ID",
        Step="t",
        x=pl.col("obs").list.get(0),
        y=pl.col("obs").list.get(1),
        Action=pl.col("action_names").list.get(pl.col("actions").list.first()),
        Reward="reward",
        Policy="teammate",
    )


def csv(**options):
    return log().write_csv(**options)


SAVED_AS = {
    "plain.csv": csv,
    "tabs.tsv": lambda: csv(separator="\t"),
    "german.csv": lambda: "\ufeff" + csv(separator=";", decimal_comma=True, line_terminator="\r\n"),
    "titled.csv": lambda: "Run of May,,,,,,\n\n" + csv().replace("\n3,0", "\n,,,,,,\n\n3,0") + "\n",
    "quoted.CSV": lambda: csv(quote_style="always"),
    "indexed.csv": lambda: log().to_pandas().to_csv(),
    "joined.csv": lambda: log()[:20].write_csv() + log()[20:].write_csv(),
    "lines.jsonl": lambda: log().write_ndjson(),
    "packed.csv.gz": csv,
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_log_reads_the_same_however_it_was_saved(lake, tmp_path, name):
    data = SAVED_AS[name]().encode()
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)

    reply = bte(lake, "import", "steps", tmp_path / name, "--name", "s")

    assert reply.code == 0, reply.err
    assert "x and y" in reply.err + reply.out
    assert lake.study("s").record().obs.names == ["x", "y"]
    assert read_back(lake).collect().rows() == log().rows()


@settings(max_examples=14, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 999), st.integers(1, 4), st.sampled_from([800, 1 << 20]), st.booleans())
def test_rows_can_be_in_any_order_file_and_block(
    lake, tmp_path_factory, seed, files, block, shuffle
):
    folder, shuffled = (
        tmp_path_factory.mktemp("logs"),
        log().sample(len(log()), shuffle=shuffle, seed=seed),
    )
    for number in range(files):
        some = shuffled.gather_every(files, number)
        (some.write_csv if number % 2 == 0 else some.write_parquet)(
            folder / f"{number}.{'parquet' if number % 2 else 'csv'}"
        )
    with pytest.MonkeyPatch.context() as patch:
        for module in (csv_files, piles):
            patch.setattr(module, "PART_BYTES", block)
        import_steps(folder, name="s", lake=lake, replace=True)

    assert read_back(lake).collect().rows() == log().rows()


def test_each_agents_track_is_an_episode_and_a_game_stays_in_one_split(lake):
    rows = [(g, t, a, g + t, a) for g in range(20) for t in range(3) for a in ("red", "blue")]
    table = pl.DataFrame(rows, ["game", "tick", "player", "x", "kind"], orient="row")

    import_steps(table, name="s", lake=lake, labels=["kind"])

    episodes = lake.table("s", "episodes").collect()
    assert episodes["length"].to_list() == [3] * 40
    assert episodes.group_by("game").agg(pl.n_unique("split"))["split"].max() == 1
    assert set(episodes["split"]) == {"train", "val", "test"}


def test_a_missing_value_stays_missing_and_the_encoder_can_learn_from_that_alone(lake):
    rng, episode = np.random.default_rng(0), np.arange(1600) // 10
    gappy = (episode % 2 == 1) & (rng.random(1600) < 0.5)
    table = pl.DataFrame({"episode": episode, "label": episode % 2, "y": rng.normal(size=1600)})
    # Where it is known it never changes, so no stand-in for it could tell the two apart.
    table = table.with_columns(x=pl.Series(np.where(gappy, np.nan, 3.0)).fill_nan(None))

    import_steps(table, name="s", lake=lake)
    outcome = run("s", lake=lake, until="encode", overrides={"train.epochs": 2})

    stored = np.array(lake.table("s", "steps").collect()["obs"].to_list(), float)
    assert np.isnan(stored).sum(0).tolist() == [0, gappy.sum()]
    tested = outcome.table("accuracy").filter(split="test").collect()
    assert tested["correct"].sum() >= 0.9 * tested["n"].sum()


def test_windows_of_one_recording_share_a_split_and_keep_every_step(lake):
    table = pl.DataFrame({"trial": np.arange(1030) // 103, "x": np.arange(1030), "reward": 1})

    import_steps(table, name="s", lake=lake, window=25)

    episodes = lake.table("s", "episodes").collect()
    by_trial = episodes.group_by("trial").agg(pl.n_unique("split"), pl.sum("episode_return"))
    assert by_trial.drop("trial").unique().rows() == [(1, 103)]
    assert sorted(lake.table("s", "steps").collect()["obs"].explode()) == list(range(1030))


def test_one_recording_imports_and_says_what_can_be_done(lake, tmp_path):
    (tmp_path / "one.csv").write_text("t,x\n0,1\n1,2\n")

    reply = bte(lake, "import", "steps", tmp_path / "one.csv", "--name", "s")

    assert reply.code == 0
    assert "--window" in reply.err
    assert bte(lake, "run", "s", "--until", "stats").code == 0
    assert "too few" in bte(lake, "run", "s").err


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (b"", {}, "empty"),
        (b"1,2\n3,4\n", {}, "no row of column names"),
        ("episode,x\n0,1\n".encode("utf-16"), {}, "not UTF-8"),
        (b"episode,x,x\n0,1,2\n", {}, "2 columns named 'x'"),
        (b"episode,t,x\n0,0,1\n0,1,2\n0,2,3,4\n", {}, "a row with 4"),
        (b"episode,t,x\n0,0,1\n,1,2\n", {}, "Row 2 .* has no episode"),
        (b"episode,t,x\n" + b"0,0,1\n0,1,2\n" * 2, {}, "--agent"),
        (b"episode,x\n" + b"0,1\n" * 9 + b"0,oops\n", {}, "'oops'"),
        (b"episode;x;y\n0;1;1.000,5\n0;2;2.001,0\n", {}, "'1.000,5', which is no plain number"),
        (b"episode,x,action\n0,1,Up\n0,2,up\n", {}, "both 'Up' and 'up'"),
        (b"episode,time,x\n0,23:59:59,1\n0,00:00:00,2\n", {}, "pass midnight"),
        (b"episode,x\n0,1\n", {"action": "move"}, "no column 'move'"),
        (b"episode,x,label\n0,1,a\n0,2,b\n", {}, "more than one label"),
        (b"episode,who\n0,a\n", {}, "no numbers"),
    ],
)
def test_a_faulty_log_is_refused_by_its_cause(lake, tmp_path, text, options, cause):
    (tmp_path / "log.csv").write_bytes(text)

    with pytest.raises(InputError, match=cause):
        import_steps(tmp_path / "log.csv", name="s", lake=lake, **options)

    assert lake.studies() == []


@pytest.mark.parametrize("name", ["log.jsonl", "log.json", "log.pkl"])
def test_records_with_dicts_by_agent_are_a_teams_steps(lake, tmp_path, name):
    steps = [
        {
            "seed": seed,
            "episode": episode,
            "obs": {"a": [t, 0], "b": [t, 1]},
            "actions": {"a": 0, "b": 1},
            "reward": {"a": 1, "b": 3},
            "done": [t == 2, t >= 1],
            "info": {},
        }
        for seed in range(2)
        for episode in range(2)
        for t in range(3)
    ]
    written = {
        "log.jsonl": "\n".join(map(json.dumps, steps)).encode(),
        "log.json": json.dumps(steps, indent=1).encode(),
        "log.pkl": pickle.dumps(steps),
    }
    (tmp_path / name).write_bytes(written[name])

    import_steps(tmp_path / name, name="s", lake=lake)

    stored = lake.table("s", "episodes").select("actions", "episode_return", "terminated")
    assert stored.collect().rows() == [([[0, 1]] * 3, 6, True)] * 4
    assert lake.study("s").record().obs.names == ["obs.a_0", "obs.a_1", "obs.b_0", "obs.b_1"]


def test_a_thousand_classes_import_and_more_than_the_limit_do_not(lake):
    people = pl.DataFrame({"episode": range(1025), "label": range(1025), "x": 0.5})

    import_steps(people[:1000], name="s", lake=lake)

    assert len(lake.study("s").record().pairs) == 1000
    with pytest.raises(InputError, match="over the limit of 1,024"):
        import_steps(people, name="t", lake=lake)


@pytest.mark.parametrize("labels", [["0.1", "0.10"], ["-0.5", "0.5"]])
def test_names_that_look_like_numbers_stay_apart(lake, tmp_path, labels):
    rows = [
        f"{trial},{t},{label},{t}"
        for trial, label in zip(["1.1", "1.10"], labels, strict=True)
        for t in "01"
    ]
    (tmp_path / "log.csv").write_text("\n".join(["trial,step,policy,x", *rows]))

    import_steps(tmp_path / "log.csv", name="s", lake=lake)

    found = lake.table("s", "episodes").sort("trial").collect()
    assert [name.removeprefix("policy=") for name in found["teammate"]] == labels
    assert found["length"].to_list() == [2, 2]
