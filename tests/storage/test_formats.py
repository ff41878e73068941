"""Lakes that earlier releases wrote. Never rewrite these fixtures; add one for each format."""

import json
import shutil
from pathlib import Path

import pytest
from polars.testing import assert_frame_equal

from bte_pipelines import run
from bte_schemas.record import FORMAT_VERSION
from support import ROOT, bte, rows, written

LAKES = ROOT / "tests" / "lakes"
SIZES = {"episodes": 44, "pairs": 4, "curves": 1, "latents": 44, "accuracy": 12, "tsne": 18}


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def released(request, lake):
    shutil.copytree(LAKES / f"format_{request.param}", lake.url)
    return lake


def test_it_opens_whole_and_unchanged(released):
    before = written(released)

    for study in released.studies():
        assert (bte(released, "check", study).code, bte(released, "ls", study).code) == (0, 0)
    for table, size in SIZES.items():
        counted = bte(released, "sql", "pairs", f"SELECT count(*) FROM {table}", "--format=csv")
        assert int(counted.out.split()[-1]) == len(released.table("pairs", table).collect()) == size

    assert written(released) == before


def test_views_add_the_columns_that_its_files_lack(released):
    def count(query):
        return int(bte(released, "sql", "pairs", query, "--format=csv").out.split()[-1])

    assert count("SELECT count(action_values) FROM steps") == 0
    if released.views("pairs").record.format_version > 1:
        assert count("SELECT count(*) FROM distances WHERE exact") == 4
        assert released.table("pairs", "map_quality").collect()["fidelity"].is_null().all()
    assert rows(released, "pairs")["action_values"].is_null().all()


def test_it_grows_and_its_episodes_are_still_what_the_code_makes(released):
    before = rows(released, "pairs")
    min(written(released, "pairs/episodes/test/*")).unlink()

    run("pairs", lake=released, overrides={"episodes.train": 8}, until="stats")

    after = rows(released, "pairs")
    assert len(after) == len(before) + 8
    assert_frame_equal(
        after.join(before, on="episode_id", how="semi", maintain_order="left"), before
    )


def test_it_can_be_compared_without_losing_sight_of_its_results(released):
    assert bte(released, "compare", "pairs", "--by", "own_br").code == 0

    assert len(rows(released, "pairs", "latents")) == len(rows(released, "pairs", "metrics")) == 44


def test_a_newer_format_is_refused_by_name(released):
    record = Path(released.url, "pairs", "study.json")
    record.write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))

    for command in (["run", "pairs"], ["sql", "pairs", "FROM pairs"], ["ls", "pairs"]):
        reply = bte(released, *command)
        assert (reply.code, f"lake format {FORMAT_VERSION + 1}" in reply.err) == (2, True)
