"""Whatever is read is verified."""

import random
import shutil
from pathlib import Path

import pytest

from bte_pipelines import InputError, import_jaxaht, run
from bte_storage.folder import Folder
from support import SMALL, bte, written

ANSWERS = {
    "latents": "SELECT count(*), sum(latent[1]), count(DISTINCT predicted_teammate) FROM latents",
    "episodes": "SELECT count(*), sum(episode_return), sum(length) FROM episodes",
}


@pytest.mark.parametrize(
    ("table", "files"),
    [
        ("latents", "results/encode/*/latents/*"),
        ("latents", "results/encode/*/manifest.json"),
        ("episodes", "episodes/*/*"),
        ("episodes", "study.json"),
        ("episodes", "shards.txt"),
    ],
)
def test_a_flipped_bit_never_changes_an_answer(copied, table, files):
    right, rng = bte(copied, "sql", "demo", ANSWERS[table]), random.Random(0)
    whole = copied.table("demo", table).collect()
    for _ in range(12):
        file = rng.choice(sorted(written(copied, f"demo/{files}")))
        data = bytearray(intact := file.read_bytes())
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        file.write_bytes(data)

        if (reply := bte(copied, "sql", "demo", ANSWERS[table])) == right:
            assert copied.table("demo", table).collect().equals(whole)
        else:
            assert (reply.code, reply.out) == (2, "")
            with pytest.raises(InputError):
                copied.table("demo", table)
        file.write_bytes(intact)


@pytest.mark.parametrize("fault", ["one deleted", "all deleted", "repeated"])
def test_a_table_with_other_parts_than_it_was_sealed_with_is_refused(copied, fault):
    part = min(written(copied, "demo/results/encode/*/latents/*"))
    if fault == "repeated":
        shutil.copy(part, part.with_stem("000099"))
    elif fault == "one deleted":
        part.unlink()
    else:
        shutil.rmtree(part.parent)

    reply = bte(copied, "sql", "demo", ANSWERS["latents"])

    assert (reply.code, "latents/0000" in reply.err) == (2, True)
    assert bte(copied, "sql", "demo", "FROM accuracy").code == 0


def test_a_shard_is_missed_even_if_their_list_went_with_it(copied):
    for file in (min(written(copied, "demo/episodes/val/*")), Path(copied.url, "demo/shards.txt")):
        file.unlink()

    with pytest.raises(InputError, match="lost 20 episodes"):
        copied.table("demo", "episodes")
    assert bte(copied, "check", "demo").out.startswith("missing: 20 episodes")


def test_a_damaged_classifier_is_named_and_never_used(reference, lake):
    import_jaxaht(reference / "published" / "lbf_7x7_nolevels", name="s", lake=lake)
    file = Path(lake.url, "s/imported/encoder.safetensors")
    file.write_bytes((data := file.read_bytes())[:-1] + bytes([data[-1] ^ 1]))

    assert bte(lake, "check", "s").out == f"damaged: {file}\n"
    with pytest.raises(InputError, match=r"encoder\.safetensors is damaged"):
        run("s", lake=lake, until="train")


def test_a_finished_run_reads_only_what_has_changed(copied, monkeypatch):
    run("demo", lake=copied, overrides=SMALL)
    touched = next(Path(copied.url).glob("demo/episodes/val/*"))
    touched.write_bytes(touched.read_bytes())
    names, read = [], Folder.read
    monkeypatch.setattr(Folder, "read", lambda at, name: names.append(name) or read(at, name))

    assert run("demo", lake=copied, overrides=SMALL).computed == []

    assert [Path(name).name for name in names if name.endswith(".parquet")] == [touched.name]


@pytest.mark.parametrize("pattern", ["episodes/val/*", "results/stats/*/pairs/*"])
def test_damage_that_leaves_no_trace_is_repaired_once_a_check_finds_it(
    copied, monkeypatch, pattern
):
    monkeypatch.setattr(Folder, "stamps", lambda at: dict.fromkeys(at.files(), "the same"))
    run("demo", lake=copied, overrides=SMALL)
    rotten = next(Path(copied.url, "demo").glob(pattern))
    whole = rotten.read_bytes()
    rotten.write_bytes(whole[:50] + bytes([whole[50] ^ 1]) + whole[51:])

    assert bte(copied, "check", "demo").code == 1
    run("demo", lake=copied, overrides=SMALL)

    assert bte(copied, "check", "demo").code == 0
