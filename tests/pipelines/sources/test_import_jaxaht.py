import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from bte_pipelines import InputError, import_jaxaht, run
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.sources.importers import safe_pickle
from bte_pipelines.tables.training_data import read_for_training
from support import bte, rows, written


def dataset(folder, labels=("a-b_br_for_a_b_0",) * 3, protocol=4):
    (folder / "data").mkdir(parents=True)
    episodes = [(np.full((2, 3), index, np.int32), label) for index, label in enumerate(labels)]
    for name in ("train", "val"):
        content = {"episodes": episodes, "pair_labels": {(np.int64(0), 0): labels[0]}}
        (folder / "data" / f"{name}_episodes.pkl").write_bytes(pickle.dumps(content, protocol))
    return folder


@pytest.mark.parametrize(
    ("task", "until"), [("lbf_7x7_nolevels", "report"), ("coord_ring", "encode")]
)
def test_the_published_classifier_is_reproduced(reference, lake, task, until):
    published = reference / "published"
    expected = json.loads((published / "expected" / f"{task}.json").read_text())["pairs"]

    assert bte(lake, "import", "jaxaht", published / task, "--name", "pub").code == 0
    outcome = run("pub", lake=lake, until=until)

    episodes = rows(lake, "pub")
    test = episodes.filter(split="test").join(rows(lake, "pub", "latents"), on="episode_id")
    latents = np.load(published / "expected" / f"{task}.npz")["latents"]
    np.testing.assert_allclose(test.sort("source_index")["latent"].to_list(), latents, atol=1e-4)
    accuracy = outcome.table("accuracy").filter(split="test").collect()
    for pair in expected:
        train = episodes.filter(label=pair["label"], split="train")
        ours = accuracy.filter(teammate=pair["teammate"], partner=train["partner"][0]).row(
            0, named=True
        )
        assert (len(train), train["length"].sum()) == (pair["n_train"], pair["train_steps"])
        assert (ours["n"], ours["correct"], ours["own_br"]) == (
            pair["n_test"],
            pair["test_correct"],
            pair["matched"],
        )
    assert set(episodes["partner"]) == set(episodes["teammate"])
    assert episodes["actions"].is_null().all()


def test_a_train_key_trains_anew_on_a_holdout_that_spares_the_test_split(
    reference, lake, tmp_path_factory
):
    import_jaxaht(reference / "published" / "lbf_7x7_nolevels", name="pub", lake=lake)

    def job_with(overrides):
        study = run("pub", lake=lake, overrides=overrides, until="collect").lake.study("pub")
        return Inputs.of(study, study.record())

    assert job_with({}).recipe.name == "imported"
    anew = job_with({"train.epochs": 2})
    (train, val), (_, again) = (
        [side.window(0) for side in read_for_training(anew, tmp_path_factory.mktemp("spool"))[:2]]
        for _ in range(2)
    )
    assert (anew.recipe.name, anew.recipe.epochs) == ("fast", 2)
    assert len(train) + len(val) == len(rows(lake, "pub").filter(split="train"))
    assert set(val.labels) == set(range(9))
    np.testing.assert_array_equal(again.frames, val.frames)
    assert job_with({"train.recipe": "imported"}).recipe.name == "imported"


def test_labels_end_up_in_the_teammates_spelling(lake, tmp_path):
    names = {"ippo": "ippo_0", "ippo_s2": "ippo_s2_2_0", "br-div_1": "br_div_1"}
    labels = [
        f"{teammate}_br_for_{source}"
        for teammate in names
        for source in [*names.values(), "orphan"]
    ]

    import_jaxaht(dataset(tmp_path / "d", labels * 2), name="s", lake=lake)

    own = rows(lake, "s").filter("own_br")
    assert set(own["label"]) == {
        f"{teammate}_br_for_{source}" for teammate, source in names.items()
    }
    assert set(rows(lake, "s")["partner"]) == {*names, "orphan"}


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_arrays_unpickle_in_every_protocol_and_layout(tmp_path, protocol):
    plain = np.arange(6).reshape(2, 3)
    arrays = [plain.astype("u1"), plain.astype(">f8"), np.asfortranarray(plain)]
    (tmp_path / "p").write_bytes(pickle.dumps(arrays, protocol))

    for array in safe_pickle.load(tmp_path / "p"):
        np.testing.assert_array_equal(array.value, plain)


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("fault", ["code", "objects", "truncated", "other"])
def test_a_bad_pickle_runs_nothing_and_leaves_no_study(lake, tmp_path, fault):
    file = dataset(tmp_path / "d") / "data" / "val_episodes.pkl"
    file.write_bytes(
        {
            "code": pickle.dumps({"episodes": [MakesAFolder(tmp_path / "ran")]}),
            "objects": pickle.dumps({"episodes": [(np.array([[{}]]), "a_br_for_a")]}),
            "truncated": file.read_bytes()[:-20],
            "other": pickle.dumps([1, 2]),
        }[fault]
    )

    reply = bte(lake, "import", "jaxaht", tmp_path / "d", "--name", "s")

    assert (reply.code, "val_episodes.pkl" in reply.err) == (2, True)
    assert not (tmp_path / "ran").exists()
    assert not Path(lake.url).exists()


def test_an_import_is_never_overwritten_by_accident(lake, tmp_path):
    import_jaxaht(dataset(tmp_path / "d"), name="s", lake=lake)
    before = written(lake)

    for command in (
        ["import", "jaxaht", tmp_path / "d", "--name", "s"],
        ["run", "s", "--replace"],
        ["run", "s", "--name", "copy"],
        ["run", "demo", "--name", "s"],
        ["run", "s", "--set", "episodes.train=99"],
    ):
        assert bte(lake, *command).code == 2

    assert written(lake) == before


def test_a_damaged_import_says_what_to_import_again(lake, tmp_path):
    import_jaxaht(dataset(tmp_path / "d"), name="s", lake=lake)
    shutil.rmtree(Path(lake.url, "s/episodes/test"))

    with pytest.raises(InputError, match=f"Import {tmp_path}/d again"):
        run("s", lake=lake)
    import_jaxaht(tmp_path / "d", name="s", lake=lake, replace=True)

    assert lake.table("s", "steps").select(pl.len()).collect().item() == 12
