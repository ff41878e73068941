import io
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from bte.boxnet import world
from bte_pipelines import InputError, import_rplh, run
from bte_pipelines.sources.trials.sentence_model import usable_model
from bte_schemas.config import Similarity
from support import bte, rows, written

RUNS = ["demo_run3x3", "rplh_agent_3x3"]


@pytest.fixture(scope="module")
def expected(reference):
    return json.loads((reference.parent / "rplh" / "expected.json").read_text())


def archive(reference, name=""):
    return reference.parent / "rplh" / "runs" / (name and f"{name}.tar.gz")


def write_run(folder, plans=({"Agent[0.5, 0.5]": "move(box_red, target_red)"},)):
    """A grid of two cells, without the state after the last step."""
    files = {f"response/response{t}.json": plan for t, plan in enumerate(plans)}
    state = {"0.5_0.5": ["box_red", "target_red"], "0.5_1.5": []}
    files |= {f"pg_state/pg_state{t}.json": state for t in range(len(plans))}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content, indent=1))
    return folder


def measured(lake, name="s"):
    return run(name, lake=lake, until="metrics").table("metrics").sort("episode_id").collect()


def test_seeds_give_the_40_published_start_states(expected):
    states = expected["initial_states_3x3"]

    assert len(states) == 40
    for name, state in states.items():
        board = world.generate(*map(int, name.removeprefix("seed").split("_upper")))
        ours = {
            f"{r}.5_{c}.5": sorted(world.contents(board, (r, c))) for r, c in world.cells(board)
        }
        assert ours == {cell: sorted(items) for cell, items in state.items()}


@pytest.mark.parametrize("name", RUNS)
def test_a_real_run_gives_the_corrected_values(reference, expected, lake, name):
    assert bte(lake, "import", "rplh", archive(reference, name), "--name", "s").code == 0

    ours = measured(lake).row(0, named=True)
    curves = rows(lake, "s", "energy").row(0, named=True)

    for key, value in expected["runs"][name]["corrected"].items():
        found = curves[key][: len(value)] if isinstance(value, list) else ours[key]
        assert found == pytest.approx(value, abs=1e-6), key
    assert len(rows(lake, "s", "steps")) == ours["responses"]


def test_similarities_are_the_corrected_ones_and_the_unsuspected_are_null(
    reference, expected, lake
):
    if not usable_model(Similarity()):
        pytest.skip("the sentence model cannot be fetched")
    import_rplh(archive(reference), name="s", lake=lake)

    outcome = run("s", lake=lake)

    for row in outcome.table("similarity").collect().to_dicts():
        theirs = expected["runs"][row["condition"]]["similarity"]
        given = theirs.get(row["agent"] or "justification", {"texts": 0, "corrected": None})
        assert (row["texts"], row["similarity"]) == (
            given["texts"],
            pytest.approx(given["corrected"], abs=1e-4),
        )
    found = outcome.table("detection").collect().row(0, named=True)
    assert (found["precision"], found["recall"]) == (3 / 8, 1)
    spies = [0.429767, 0.549247, 0.410198]
    summary = outcome.table("similarity_summary").filter(about="spies").collect()
    assert summary.select("count", "mean", "std", "q50").row(0) == pytest.approx(
        (3, np.mean(spies), np.std(spies, ddof=1), spies[0]), abs=1e-4
    )
    assert found["spy_similarity"] == pytest.approx(np.mean(spies), abs=1e-4)


@pytest.mark.parametrize("form", [None, "zip", "gztar"])
def test_a_tree_gives_its_factors_from_folder_names(lake, tmp_path, form):
    for condition in ("rplh-agent-spy-3up", "Standard_No_Spy_2up"):
        for seed in (2, 10):
            below = f"trial_{seed}/env_pg_state_1_2/pg_state0/_w_no_history_gpt-4o-mini"
            write_run(tmp_path / "logs" / condition / below)
    source = (
        shutil.make_archive(tmp_path / "all", form, tmp_path, "logs") if form else tmp_path / "logs"
    )

    reply = bte(lake, "import", "rplh", source, "--name", "s", "--factor", "Model=mini")

    assert reply.code == 0, reply.err
    assert measured(lake).select(
        "condition", "system", "spies", "max_boxes", "seed", "model"
    ).rows() == [
        (*factors, seed, "mini")
        for factors in [
            ("rplh-agent-spy-3up", "agent", True, 3),
            ("Standard_No_Spy_2up", "standard", False, 2),
        ]
        for seed in (2, 10)
    ]


@pytest.mark.parametrize("depth", range(5))
def test_one_trial_keeps_its_factors_from_whichever_of_its_folders_it_is_imported(
    lake, tmp_path, depth
):
    parts = ["standard-nospy-2up", "trial_7", "env_pg_state_1_2", "pg_state0", "history_model"]
    write_run(tmp_path.joinpath(*parts))

    import_rplh(tmp_path.joinpath(*parts[: depth + 1]), name="s", lake=lake)

    assert rows(lake, "s").select("condition", "spies", "seed").rows() == [(parts[0], False, 7)]


def test_every_command_says_to_import_a_damaged_trial_again(lake, tmp_path):
    import_rplh(write_run(tmp_path / "run"), name="s", lake=lake)
    min(written(lake, "s/episodes/test/*")).write_bytes(b"")

    for command in (["replay", "s", "run/test/0"], ["sql", "s", "FROM episodes"], ["run", "s"]):
        assert f"Import {tmp_path}/run again" in bte(lake, *command).err


def test_failed_steps_and_two_items_left_in_a_cell_are_not_convergence(lake, tmp_path):
    plans = ["Syntactic Error", {}, {"Agent[0.5, 0.5]": "dance", "Agent[9.5, 9.5]": "move(x, y)"}]
    import_rplh(write_run(tmp_path / "run", plans), name="s", lake=lake)

    columns = "converged", "responses", "responses_with_plan", "steps_horizon", "auc_norm1"
    assert measured(lake).select(columns).row(0) == (False, 3, 2, 50, 3)
    assert "1 of 3 steps failed" in bte(lake, "run", "s", "--set=similarity.model=null").out


def test_spies_whom_nobody_suspects_count_as_missed(lake, tmp_path):
    suspects = {"wary": {"Agent[0.5, 0.5]": "Odd.", "Agent[0.5, 1.5]": "Odd too."}, "trusting": {}}
    for name, model in suspects.items():
        (folder := write_run(tmp_path / "logs" / name) / "spy_model").mkdir()
        (folder / "spy_model0_Agent[0.5, 0.5].json").write_text(json.dumps(model))
    import_rplh(tmp_path / "logs", name="s", lake=lake)

    said = bte(lake, "run", "s", "--set=similarity.model=null").out

    assert "named 1 of 2 spies, and accused 1 of 2 honest agents" in said
    assert "Naming as many at random would catch 1.0 spies" in said
    assert "beats the standard one with spies is not known" in said


def test_logs_as_people_save_them_read_like_clean_ones(lake, tmp_path):
    for file in list(write_run(tmp_path / "run").rglob("*.json")):
        file.write_bytes(file.read_text().replace("\n", "\r\n\r\n").encode("utf-8-sig"))
        file.with_name(f"._{file.name}").write_bytes(b"\0")
        file.rename(file.with_suffix(".JSON"))

    import_rplh(tmp_path / "run", name="s", lake=lake)

    assert measured(lake)["converged"].to_list() == [True]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("response/response1.json", b'{"Agent[0.5'),
        ("response/response0.json", None),
        ("response/response1.json", b"[" * 100_000),
        ("response/response1.json", b" " * 2_000_000),
        ("response/response1.json", "{}".encode("utf-16")),
        ("pg_state/pg_state1.json", b'{"0.5_0.5": ["box_pink"], "0.5_1.5": []}'),
        ("pg_state/pg_state1.json", b'{"0.5_1.5": []}'),
        ("pg_state/pg_state1.json", b'{"0.5_0.5": [], "0.5_1.5": ["box_red"]}'),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_damaged_file_is_named_and_leaves_no_study(lake, tmp_path, name, data):
    file = write_run(tmp_path / "run", [{}, {}]) / name
    file.unlink() if data is None else file.write_bytes(data)

    reply = bte(lake, "import", "rplh", tmp_path / "run", "--name", "s")

    assert (reply.code, str(file) in reply.err, Path(lake.url).exists()) == (2, True, False)


@pytest.mark.parametrize("fault", ["parent", "absolute", "link", "truncated"])
def test_an_archive_cannot_write_or_read_outside_itself(lake, tmp_path, fault):
    with tarfile.open(packed := tmp_path / "run.tar.gz", "w:gz") as tar:
        tar.add(write_run(tmp_path / "run"), "run")
        names = {"parent": "run/../../escaped", "absolute": str(tmp_path / "escaped")}
        member = tarfile.TarInfo(names.get(fault, "run/pg_state/pg_state1.json"))
        if fault == "link":
            member.type, member.linkname = (
                tarfile.SYMTYPE,
                str(tmp_path / "run/pg_state/pg_state0.json"),
            )
        tar.addfile(member, io.BytesIO())
    if fault == "truncated":
        packed.write_bytes(packed.read_bytes()[:-120])

    with pytest.raises(InputError, match=r"run\.tar\.gz"):
        import_rplh(packed, name="s", lake=lake)

    assert not list(tmp_path.parent.rglob("escaped"))


def test_linked_trials_are_imported_once_each_and_a_dead_link_is_named(lake, tmp_path):
    for run_folder in ("logs/agent/trial_1", "scratch/elsewhere"):
        write_run(tmp_path / run_folder)
    for link, target in {
        "trial_2": "../../scratch/elsewhere",
        "latest": "trial_1",
        "up": "..",
    }.items():
        (tmp_path / "logs/agent" / link).symlink_to(target)

    import_rplh(tmp_path / "logs", name="s", lake=lake)
    shutil.rmtree(tmp_path / "scratch")

    assert rows(lake, "s")["seed"].to_list() == [1, 2]
    with pytest.raises(InputError, match="trial_2 is a link to nothing"):
        import_rplh(tmp_path / "logs", name="t", lake=lake)
