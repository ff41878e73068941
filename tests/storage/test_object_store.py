"""S3, on a real server. The `finished` study was itself run there."""

import errno
import fcntl
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from bte_pipelines import InputError, import_episodes, run
from bte_storage import Lake, locks
from bte_storage.replacement import writing
from support import SECRET, SMALL, TINY, bte, copy_study, user_environment


@pytest.fixture
def study(bucket, request, monkeypatch):
    monkeypatch.setattr(locks, "BEAT_SECONDS", 0.1)
    return Lake(f"{bucket}/locks").place(request.node.name[:60])


def test_every_command_reads_a_study_on_s3(on_s3):
    query = "SELECT count(*) AS n FROM episodes JOIN latents USING (episode_id)"

    assert on_s3.report == "s3://bucket/lake/demo/report.html"
    assert json.loads(bte(on_s3.lake, "sql", "demo", query, "--format=json").out) == [{"n": 1530}]
    assert "all 27 shards are intact" in bte(on_s3.lake, "check", "demo").out
    assert "results/stats/" in bte(on_s3.lake, "ls", "demo").out


def test_a_finished_run_fetches_no_shard_but_one_that_was_written_again(on_s3, s3_server):
    study = on_s3.lake.study("demo")
    shard = study.shards(study.record())[0]
    whole = study.folder.read(shard.path)

    def fetched():
        s3_server.requests.clear()
        computed = run("demo", lake=on_s3.lake, overrides=SMALL).computed
        return computed, [p for how, p in s3_server.requests if how == "GET" and ".parquet" in p]

    assert fetched() == ([], [])
    study.folder.publish(shard.path, whole[::-1])
    assert fetched() == (["collect"], [f"/bucket/lake/demo/{shard.path}"])
    assert study.folder.read(shard.path) == whole


def test_an_import_goes_to_s3(bucket):
    lake = Lake(f"{bucket}/imports")

    import_episodes({"obs": np.ones((6, 2, 3)), "team": [1, 2] * 3}, name="s", lake=lake)

    assert len(lake.table("s", "steps").collect()) == 12


def test_any_fsspec_url_can_be_scanned():
    lake = Lake("memory://scanned")

    import_episodes({"obs": np.ones((6, 2, 3)), "team": [1, 2] * 3}, name="s", lake=lake)

    assert len(lake.table("s", "steps").collect()) == 12
    assert bte(lake, "sql", "s", "SELECT count(*) FROM steps", "--format=csv").out.endswith("12\n")


def test_every_request_is_signed_by_the_profile_in_the_region(s3_server, bucket, tmp_path):
    import_episodes({"obs": np.ones((6, 2, 3))}, name="s", lake=f"{bucket}/profile")
    profiles = "[{0}]\naws_access_key_id = {0}\naws_secret_access_key = x\n"
    (tmp_path / "credentials").write_text(profiles.format("default") + profiles.format("lab"))
    env = {key: value for key, value in user_environment().items() if "ACCESS_KEY" not in key}
    env |= {"AWS_PROFILE": "lab", "AWS_REGION": "eu-west-3"}
    env["AWS_SHARED_CREDENTIALS_FILE"] = str(tmp_path / "credentials")
    s3_server.signers.clear()

    script = f"from bte_storage import Lake; Lake('{bucket}/profile').table('s', 'steps').collect()"
    subprocess.run([sys.executable, "-c", script], env=env, check=True, timeout=120)

    assert s3_server.signers == {("lab", "eu-west-3")}


def test_credentials_reach_neither_the_lake_nor_rays_logs(ray_executor, bucket, lake):
    copy_study(run("demo", lake=f"{bucket}/on_ray", overrides=TINY, until="stats").lake, lake)
    logs = ray_executor._private.worker._global_node.get_logs_dir_path()
    files = [p for root in (lake.url, logs) for p in Path(root).rglob("*") if p.is_file()]

    assert len(files) > 50
    assert [file for file in files if SECRET.encode() in file.read_bytes()] == []


def test_a_password_in_the_url_is_refused_and_not_repeated():
    with pytest.raises(InputError, match="holds a password") as refusal:
        Lake("s3://key:hun/ter2@bucket/lake")

    assert "ter2" not in str(refusal.value)


def test_a_missing_bucket_is_named(bucket):
    reply = bte(Lake("s3://absent/lake"), "run", "demo")

    assert (reply.code, "bucket of s3://absent/lake/demo" in reply.err) == (2, True)


def test_of_several_runs_at_once_exactly_one_holds_the_study(study):
    refusals = threading.Semaphore(0)

    def attempt(_):
        try:
            with writing(study):
                return all(refusals.acquire(timeout=20) for _ in range(3))
        except InputError:
            refusals.release()
            return False

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(attempt, range(4))) == 1
    with writing(study) as confirm:
        confirm()


def test_a_dead_runs_lease_is_taken_over_and_a_run_that_lost_its_lease_knows(study):
    study.folder.publish(".lease/000000000", b"left by a killed run")

    with writing(study) as confirm:
        confirm()
        study.folder.publish(".lease/000000002", b"taken by another")

        with pytest.raises(InputError, match="Another run"):
            confirm()
        with pytest.raises(InputError, match="Another run"):
            study.save(None)


def test_a_run_that_watched_a_lease_end_cannot_join_the_run_that_took_it_next(study, monkeypatch):
    first, second = writing(study), writing(study)
    first.__enter__()

    def hand_over(_):
        monkeypatch.undo()
        first.__exit__(None, None, None)
        second.__enter__()

    monkeypatch.setattr(locks, "time", SimpleNamespace(sleep=hand_over))

    with pytest.raises(InputError, match="Another run"), writing(study):
        pass
    second.__exit__(None, None, None)


def test_a_stalled_run_never_gets_its_lease_back(study):
    with writing(study) as stalled:
        study.folder.publish(".lease/000000001", b"released")
        with writing(study):
            pass

        with pytest.raises(InputError, match="Another run"):
            stalled()


def test_without_flock_a_disk_has_a_lease_that_a_killed_run_gives_up(lake, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(locks, "BEAT_SECONDS", 0.05)
    study = lake.place("s")
    for left in (".lock", ".lease/000000000"):
        study.folder.publish(left, b"left by a killed run")

    with writing(study), pytest.raises(InputError, match="Another run"), writing(study):
        pass
