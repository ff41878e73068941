"""Nothing is lost: not to `--replace`, a failed import or a rebuilt result."""

import contextlib
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from bte_pipelines import InputError, import_episodes, run
from bte_storage import Lake, Study
from bte_storage.folder import Folder
from support import BTE, POLICIES, SMALL, TINY, bte, rows, written


def episodes(count):
    return {
        "obs": np.random.default_rng(count).normal(size=(count, 9, 3)),
        "team": [1, 2] * (count // 2),
    }


def contents(lake, name="demo"):
    folder = lake.place(name).folder
    return {file: folder.read(file) for file in folder.files() if not file.startswith(".")}


@pytest.fixture(params=["disk", "s3"])
def anywhere(request, lake, tmp_path):
    on_disk = request.param == "disk"
    return lake if on_disk else Lake(f"{request.getfixturevalue('bucket')}/lake/{tmp_path.name}")


class Killed(BaseException):
    pass


def test_a_replacement_that_stops_at_any_write_leaves_the_old_study_or_the_new(
    anywhere, monkeypatch
):
    sizes, left = [], 0

    def counted(write):
        def unless_killed(folder, name, *more):
            nonlocal left
            if ".lease" not in folder.root and (left := left - 1) < 0:
                raise Killed
            return write(folder, name, *more)

        return unless_killed

    for writes in range(0, 100, 1 if anywhere.url.startswith("/") else 5):
        import_episodes(episodes(6), name="s", lake=anywhere, replace=True)
        left = writes
        with monkeypatch.context() as dying:
            for name in ("publish", "move", "remove"):
                dying.setattr(Folder, name, counted(getattr(Folder, name)))
            with contextlib.suppress(Killed):
                import_episodes(episodes(20), name="s", lake=anywhere, replace=True)
        sizes.append(len(rows(anywhere, "s", "stored_episodes")))
        assert bte(anywhere, "check", "s").code == 0
        if left >= 0:
            break

    assert (set(sizes), sorted(sizes), sizes.count(20) > 2) == ({6, 20}, sizes, True)


def test_an_import_that_cannot_be_written_keeps_the_study_and_blocks_no_name(lake, tmp_path):
    import_episodes(episodes(6), name="old", lake=lake)
    before = contents(lake, "old")
    np.savez(tmp_path / "large.npz", **episodes(4000))

    for name in ("old", "new"):
        command = [BTE, "import", "episodes", tmp_path / "large.npz", "--name", name, "--replace"]
        limited = ["bash", "-c", 'ulimit -f 100; exec "$@"', "", *command, "--lake", lake.url]
        done = subprocess.run(limited, capture_output=True, text=True)
        assert (done.returncode, "File too large" in done.stderr) == (1, True)

    assert (contents(lake, "old"), lake.studies()) == (before, ["old"])
    import_episodes(episodes(6), name="new", lake=lake)


def test_a_failed_run_keeps_the_only_copy_of_a_policy_and_goes_on_later(
    lake, tmp_path, monkeypatch
):
    file = tmp_path / "only.safetensors"
    safetensors.numpy.save_file(POLICIES["br_for_seq_agent_col"].params, file)
    teammates = [{"name": "only", "policy": str(file), "best_response": "br_for_seq_agent_col"}]
    run("demo", name="s", lake=lake, overrides=TINY | {"teammates": teammates}, until="stats")
    file.unlink()
    before = contents(lake, "s")
    again = {"lake": lake, "overrides": {"seed": 1}, "until": "stats", "replace": True}

    with monkeypatch.context() as full:
        full.setattr(Study, "list_shards", lambda *_: Path("/dev/full").write_text("x"))
        with pytest.raises(OSError, match="No space"):
            run("s", **again)

    assert contents(lake, "s") == before
    assert "A replacement is unfinished" in bte(lake, "ls", "s").out
    assert run("s", **again).computed == ["stats"]
    assert (lake.views("s").record.config.seed, bte(lake, "check", "s").code) == (1, 0)
    assert len(written(lake, "s/results/*/*/manifest.json")) == 1


def test_a_users_files_and_edits_outlive_a_rebuild_and_a_replacement(copied):
    figure = min(written(copied, "demo/results/report/*/tsne_test.pdf"))
    own, page = figure.with_name("caption.tex"), Path(copied.url, "demo/report.html")
    for file, text in {own: "mine", figure: "edited figure", page: "edited page"}.items():
        file.write_text(text)

    assert run("demo", lake=copied, overrides=SMALL).computed == ["report"]
    own.write_text("mine, and longer")
    assert (bte(copied, "check", "demo").code, figure.read_bytes()[:4]) == (0, b"%PDF")
    figure.write_text("edited again")
    run("demo", lake=copied, overrides=TINY, until="population", replace=True)

    kept = {file.read_text() for file in written(copied, "demo/set_aside/**/*")}
    assert kept == {"edited figure", "edited page", "edited again"}
    assert list(written(copied, "demo/results/**/*")) == [own]


@pytest.mark.parametrize("name", ["demo", "a_file"])
def test_the_command_that_an_import_suggests_runs_that_import(lake, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path("a_file").write_text("teammates: [seq_agent_lexi]")
    import_episodes(episodes(6), name=name, lake=lake)

    assert len(run(name, lake=lake, until="stats").table("episodes").collect()) == 6
    assert not run(name, name="other", lake=lake, until="population").lake.holds_import("other")
    with pytest.raises(InputError, match=r"holds imported episodes\. Use another --name\.$"):
        run("boxnet", name=name, lake=lake, until="collect")


def test_a_study_that_lost_its_record_can_be_replaced_and_nothing_else(lake):
    import_episodes(episodes(6), name="s", lake=lake)
    Path(lake.url, "s/study.json").unlink()

    with pytest.raises(InputError, match="is not a study"):
        import_episodes(episodes(8), name="s", lake=lake)
    import_episodes(episodes(8), name="s", lake=lake, replace=True)

    assert len(rows(lake, "s", "stored_episodes")) == 8


@pytest.mark.parametrize("name", ["my_notes.json", "tuned.safetensors", "mine/summary.json"])
def test_a_file_added_to_an_interrupted_result_is_kept(lake, name):
    import_episodes(episodes(6), name="s", lake=lake)
    result = lake.study("s").result("train", "0" * 12)
    result.reopen()
    for ours in ("encoder.json", "encoder.safetensors", "worker_12.json", "curves/000000.parquet"):
        result.folder.publish(ours, b"ours")
    result.folder.publish(name, b"mine")

    result.reopen()

    assert [file.read_bytes() for file in written(lake, "s/set_aside/**/*")] == [b"mine"]
