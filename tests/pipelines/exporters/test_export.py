import datasets
import minari
import numpy as np
import polars as pl
import pytest

from bte_pipelines import InputError, export, import_episodes, import_minari, import_steps
from support import bte, whole_episodes_of

_SAME = ["teammate", "partner", "split", "length", "terminated", "rewards", "episode_return"]


def played(lake, finished):
    return finished.lake, "demo"


def continuous(lake, finished):
    rng = np.random.default_rng(0)
    columns = {"obs": rng.normal(size=(10, 4, 2)), "action_values": rng.normal(size=(10, 4, 2, 3))}
    import_episodes(columns | {"team": ["a/b", "É"] * 5, "seed": range(10)}, name="s", lake=lake)
    return lake, "s"


def worded(lake, finished):
    at = np.arange(40)
    table = pl.DataFrame({"episode": at // 4, "x": np.where(at % 7, at, np.nan), "label": at // 20})
    import_steps(
        table.with_columns(action=pl.Series(["go", "stop", None, "go"] * 10)), name="s", lake=lake
    )
    return lake, "s"


def bare(lake, finished):
    import_episodes({"obs": np.arange(24).reshape(4, 3, 2)}, name="s", lake=lake)
    return lake, "s"


def in_order(lake, study):
    def place(episode):
        return (
            episode["teammate"],
            episode["partner"] or "",
            episode["split"],
            episode["episode_index"],
        )

    return sorted(whole_episodes_of(lake, study), key=place)


@pytest.mark.parametrize("make", [played, continuous, worded, bare])
def test_minari_loads_an_export_and_it_imports_back_the_same(
    lake, finished, tmp_path, monkeypatch, make
):
    source, study = make(lake, finished)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "out"))

    made = export(study, tmp_path / "out", to="minari", lake=source)
    import_minari(tmp_path / "out", name="back", lake=lake)

    before, after = in_order(source, study), in_order(lake, "back")
    loaded = [minari.load_dataset(path.name) for path in made]
    assert sum(dataset.total_episodes for dataset in loaded) == len(before)
    first = loaded[0][0]
    np.testing.assert_array_equal(first.observations[: len(before[0]["obs"])], before[0]["obs"])
    assert len(first.observations) == len(first.rewards) + 1
    assert source.study(study).record().obs.names == lake.study("back").record().obs.names
    for ours, theirs in zip(before, after, strict=True):
        np.testing.assert_array_equal(ours["obs"], theirs["obs"])
        for name in (*_SAME, "actions", "action_values", "action_names"):
            assert ours.get(name) == theirs.get(name), name


@pytest.mark.parametrize("make", [played, continuous, worded, bare])
def test_datasets_loads_an_export_with_observations_as_numbers(lake, finished, tmp_path, make):
    source, study = make(lake, finished)

    export(study, tmp_path / "out", to="huggingface", lake=source)

    loaded = datasets.load_dataset(str(tmp_path / "out"), cache_dir=str(tmp_path / "cache"))
    rows = {row["episode_id"]: row for split in loaded.values() for row in split}
    stored = whole_episodes_of(source, study)
    assert len(rows) == len(stored)
    for episode in stored:
        row = rows[episode["episode_id"]]
        seen = row["obs"] + [row["final_obs"]] * bool(row["final_obs"])
        np.testing.assert_array_equal(np.array(seen, float), episode["obs"])
        assert row["actions"] == episode["actions"]
    import_episodes(tmp_path / "out", name="back", lake=lake, missing=True)
    assert len(whole_episodes_of(lake, "back")) == len(stored)
    assert str(tmp_path.parent) not in (tmp_path / "out" / "README.md").read_text()


@pytest.mark.parametrize(
    ("to", "taken"), [("huggingface", "README.md"), ("minari", "unlabelled-v0")]
)
def test_an_export_overwrites_nothing_and_uploads_nothing(lake, tmp_path, to, taken):
    bare(lake, None)
    (out := tmp_path / "out").mkdir()
    (out / taken).write_text("mine")

    reply = bte(lake, "export", "s", out, "--to", to)

    assert (reply.code, "overwrites nothing" in reply.err) == (2, True)
    assert [(path.name, path.read_text()) for path in out.iterdir()] == [(taken, "mine")]
    for folder, cause in {
        "hf://datasets/a/b": "uploads nothing",
        f"{lake.url}/s/x": "inside",
    }.items():
        with pytest.raises(InputError, match=cause):
            export("s", folder, to=to, lake=lake)
