import shutil
from pathlib import Path

import jax
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from bte.encoder.task import Task
from bte.rollout.turn import draw_start
from bte_pipelines import InputError, run
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.engine.writer import StudyWriter
from bte_pipelines.sources.rollouts.source import write_rollouts
from bte_pipelines.tables.episodes import sequences
from bte_storage import Shard
from bte_storage.replacement import writing
from bte_storage.shards import gaps
from support import LBF, POLICIES, TINY, bte, rows, written

SHARDS = "demo/episodes/**/*.parquet"


@pytest.fixture
def collect(lake):
    def with_changes(changes=None, pipeline="demo", **options):
        return run(
            pipeline, lake=lake, overrides=TINY | (changes or {}), until="collect", **options
        )

    return with_changes


def test_raising_the_count_adds_only_new_shards_and_equals_one_large_run(collect, lake):
    collect()
    before = written(lake, SHARDS)

    collect({"episodes.train": 4200})
    collect({"episodes.train": 4200, "teammates": TINY["teammates"][::-1]}, name="at-once")

    after = written(lake, SHARDS)
    assert before.items() < after.items()
    added = {path.stem.rpartition("+")[2] for path in after.keys() - before.keys()}
    assert added == {"000000037-000004133", "000004133-000004200"}
    assert len(rows(lake)) == 4 * (4200 + 3 + 5)
    assert_frame_equal(rows(lake), rows(lake, "at-once"))


def test_another_teammate_adds_shards_and_fewer_selects_without_deleting(collect, lake):
    collect()
    before, first = written(lake, SHARDS), rows(lake)
    collect({"teammates": [*TINY["teammates"], "seq_agent_rcol"]})
    grown = written(lake, SHARDS)

    smaller = collect({"episodes.train": 10})

    assert before.items() < grown.items()
    assert (smaller.computed, written(lake, SHARDS)) == ([], grown)
    assert_frame_equal(rows(lake), first.filter(pl.col("episode_index") < 10))
    counts = "SELECT (SELECT count(*) FROM episodes), (SELECT count(*) FROM stored_episodes)"
    assert bte(lake, "sql", "demo", counts, "--format", "csv").out.endswith(
        f"\n{4 * 18},{9 * 45}\n"
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": 1}, "seed 0, not 1"),
        ({"game": "lbf_12x12"}, "game lbf_7x7, not lbf_12x12"),
        (
            {"teammates": [{"name": "seq_agent_col", "policy": "seq_agent_rcol"}]},
            "other weights for teammate 'seq_agent_col'",
        ),
        (
            {"teammates": [{"name": "seq_agent_col", "best_response": "seq_agent_col"}]},
            "other weights for the best response to 'seq_agent_col'",
        ),
        ({"population.bundled": False}, "not one trained"),
    ],
)
def test_a_change_that_contradicts_stored_episodes_is_refused(collect, lake, change, cause):
    collect()
    before = written(lake)

    with pytest.raises(InputError, match=f"{cause}.*--name.*--replace"):
        collect(change)

    assert written(lake) == before


def test_replace_leaves_nothing_of_the_old_study(collect, copied):
    collect({"seed": 1}, replace=True)
    collect({"seed": 1}, name="fresh")

    assert_frame_equal(rows(copied, table="stored_episodes"), rows(copied, "fresh"))
    assert not written(copied, "demo/results/**/*")
    assert not written(copied, "demo/report.html")


def test_a_study_keeps_its_own_weights_and_notices_overwritten_ones(collect, lake, tmp_path):
    weights = tmp_path / "mine.safetensors"
    weights.write_bytes(POLICIES["br_for_seq_agent_col"].to_bytes())
    mine = [{"name": "mine", "policy": str(weights), "best_response": "br_for_seq_agent_lexi"}]
    collect({"teammates": mine}, name="own")

    weights.write_bytes(POLICIES["br_for_seq_agent_rcol"].to_bytes())
    with pytest.raises(InputError, match="other weights for teammate 'mine'"):
        run("own", lake=lake)
    weights.unlink()
    run("own", lake=lake, overrides={"episodes.train": 50}, until="collect")

    assert len(rows(lake, "own")) == 58


def test_changed_settings_and_an_unfinished_collection_are_said(collect, lake):
    collect(name="s")

    changed = bte(lake, "run", "s", "--set=episodes.train=40", "--until=population")
    counted = bte(lake, "sql", "s", "SELECT count(*) FROM episodes")

    assert "changes episodes.train from 37 to 40." in changed.err
    assert "12 episodes are not collected yet" in counted.err


def test_a_task_that_outlives_its_run_cannot_write_into_a_replaced_study(collect, lake):
    collect()
    old, name = Inputs.of(lake.study("demo"), lake.study("demo").record()), "seq_agent_col"
    players = {(role, name): old.policy(role, name) for role in ("teammates", "best_responses")}
    collect({"seed": 1}, replace=True)
    before = written(lake)

    with pytest.raises(InputError, match="was replaced"):
        write_rollouts(
            old,
            StudyWriter(lake.study("demo"), old.record),
            [[Shard(name, name, "train", 0, 37)]],
            players,
        )

    assert written(lake) == before


def test_the_12x12_game_is_collected_too(collect, lake):
    greedy = "greedy_closest_teammate"
    collect({"game": "lbf_12x12", "teammates": [{"name": greedy, "best_response": greedy}]})

    assert rows(lake, table="steps")["obs"].list.len().unique().to_list() == [24]
    assert rows(lake).filter("terminated")["episode_return"].to_numpy() == pytest.approx(0.5)


def test_a_stored_key_and_actions_replay_the_episode(finished):
    step = jax.jit(LBF.step)
    for episode in rows(finished.lake).gather_every(400).iter_rows(named=True):
        key = np.array(divmod(episode["start_key"], 2**32), np.uint32)
        board = jax.jit(draw_start, static_argnums=0)(LBF, key).state
        for frame, actions, stored in zip(
            *map(episode.get, ("obs", "actions", "rewards")), strict=True
        ):
            assert np.asarray(LBF.observe_compact(board, 0), np.int8).tobytes() == frame
            board, reward, cleared = step(board, tuple(actions))
            assert reward == stored
        assert (cleared, len(episode["obs"])) == (episode["terminated"], episode["length"])
        assert episode["episode_return"] == pytest.approx(sum(episode["rewards"]))


@pytest.mark.parametrize("max_steps", [5, 100])
def test_the_encoder_reads_the_frames_that_were_stored(finished, max_steps):
    views = finished.lake.views("demo")
    shard = Shard("seq_agent_lexi", "seq_agent_lexi", "train", 0, 120)
    table = views.study.read_shard(shard, ["obs", "actions"]).slice(3, 20)

    read = sequences(table, views.record, Task.of_game(LBF, ()), 0).opening(max_steps)

    expected = [frames[:max_steps] for frames in table["obs"].to_pylist()]
    assert read.lengths.tolist() == [len(frames) for frames in expected]
    assert read.actions.tolist() == [a for e in table["actions"].to_pylist() for a in e[:max_steps]]
    assert read.frames.tobytes() == b"".join(b"".join(frames) for frames in expected)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        Path.unlink,
        lambda path: path.write_bytes(path.read_bytes()[:-50]),
        lambda path: pl.read_parquet(path.read_bytes()).head(1).write_parquet(path),
        lambda path: shutil.copy(max(path.parent.iterdir()), path),
    ],
    ids=["altered", "deleted", "truncated", "rewritten", "swapped"],
)
def test_check_names_a_damaged_shard_and_a_rerun_rebuilds_it(collect, lake, damage):
    collect()
    shard = min(written(lake, SHARDS))
    original = shard.read_bytes()
    damage(shard)

    reply = bte(lake, "check", "demo")
    collect()

    assert (reply.code, reply.out.partition(": ")[2]) == (1, f"{shard}\n")
    assert (shard.read_bytes(), bte(lake, "check", "demo").code) == (original, 0)


def test_a_stray_parquet_file_is_named_and_kept(collect, lake):
    collect()
    shard = min(written(lake, SHARDS))
    stray = shutil.copy(shard, shard.with_name("copy.parquet"))

    with pytest.raises(InputError, match=r"copy\.parquet is not a shard"):
        collect()

    assert (bte(lake, "check", "demo").code, stray.exists()) == (1, True)


def test_a_second_run_on_one_study_is_refused(collect, lake):
    with writing(lake.place("demo")), pytest.raises(InputError, match="Another run"):
        collect()


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 9))), st.integers(1, 40))
def test_gaps_are_exactly_what_is_wanted_and_not_stored(spans, count):
    stored = [range(first, first + size) for first, size in spans]

    missing = [index for gap in gaps(stored, count) for index in gap]

    assert missing == sorted(set(range(count)).difference(*stored))
