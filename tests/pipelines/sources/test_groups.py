"""Imports whose episodes come in groups, such as the windows of one recording."""

import html
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bte_pipelines import InputError, import_episodes
from bte_pipelines.sources.importers.splitting import with_whole_groups_split
from support import bte, rows

RECORDING = np.repeat(np.arange(20), 12)


def recordings(**more):
    """Each has its own offset, and a label that means nothing."""
    rng = np.random.default_rng(0)
    obs = rng.normal(size=(240, 6, 4)) + 3 * rng.normal(size=(20, 1, 4))[RECORDING]
    return {"obs": obs, "mood": np.where(RECORDING % 2, "calm", "cross")} | more


def splits_by(lake, column):
    return rows(lake, "s").group_by(column).agg(pl.n_unique("split"))["split"].max()


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=1), st.integers(0, 9))
def test_a_group_stays_in_one_split_and_every_class_keeps_one_to_train_on(members, seed):
    members = [*members, (9, 10), (9, 11)]
    given = pl.DataFrame(members, ["teammate", "g"], orient="row").with_columns(partner=pl.lit(""))

    split = with_whole_groups_split(given, "g", seed)

    assert split.n_unique(["g", "split"]) == split.n_unique("g")
    assert split.filter(split="train").n_unique("teammate") == split.n_unique("teammate")
    assert "test" in split["split"]


@pytest.mark.parametrize(
    ("column", "values", "options"),
    [
        ("tape", RECORDING, {}),
        ("tape", RECORDING.astype(float), {}),
        ("tape", RECORDING.astype(str), {"labels": ["mood"]}),
        ("Recording ID", RECORDING.astype(str), {}),
        ("started", RECORDING + 0.37, {}),
        ("day", RECORDING // 2, {"group": "day"}),
    ],
)
def test_the_group_is_found_or_named(lake, capsys, column, values, options):
    import_episodes(recordings(**{column: values}), name="s", lake=lake, **options)

    record = lake.study("s").record()
    assert (record.group, record.config.names, splits_by(lake, column)) == (
        column,
        ["calm", "cross"],
        1,
    )
    assert ("taken as the group" in capsys.readouterr().err) == ("group" not in options)


def test_a_measurement_is_no_group_and_groups_can_be_turned_off(lake):
    import_episodes(
        recordings(
            score=RECORDING, speed=np.sqrt(np.arange(240) // 12 * 12 + np.arange(240) % 12 // 11)
        ),
        name="t",
        lake=lake,
    )
    import_episodes(recordings(tape=RECORDING), name="s", lake=lake, no_group=True)

    assert (lake.study("t").record().group, splits_by(lake, "tape")) == (None, 3)


@pytest.mark.parametrize(
    ("more", "options", "cause"),
    [
        ({}, {"group": "tap"}, "Did you mean 'tape'"),
        ({}, {"group": "mood", "labels": ["mood"]}, "both a label and the group"),
        ({"tape": [None, *RECORDING[1:].tolist()]}, {"group": "tape"}, "has no tape"),
        ({"split": ["train", "test"] * 120}, {"group": "tape"}, "parts the episodes whose tape"),
    ],
)
def test_a_group_that_cannot_work_is_refused(lake, more, options, cause):
    with pytest.raises(InputError, match=cause):
        import_episodes(recordings(tape=RECORDING) | more, name="s", lake=lake, **options)

    assert not Path(lake.url).exists()


def test_labels_that_mean_nothing_are_not_learned_and_a_short_reading_says_so(lake):
    import_episodes(recordings(tape=RECORDING), name="s", lake=lake)

    said = bte(lake, "run", "s", "--set=train.epochs=2", "--set=train.max_steps=4").out
    chosen = bte(lake, "select", "s", "-k", 1)

    assert "Caution: the encoder is not clearly above chance" in said
    assert "over 4 values of tape; chance is 50.0%" in said
    assert "better than always naming the commonest class" in said
    assert ("cover" in said, chosen.code, "no better than chance" in chosen.err) == (False, 2, True)
    assert lake.table("s", "accuracy_by_steps").collect()["steps"].max() == 4
    first = html.unescape(Path(lake.url, "s", "report.html").read_text().split('"caution">')[1])
    assert first.startswith("Caution: the encoder is not clearly above chance")
    assert "raise train.max_steps from 4" in first


def test_too_few_groups_to_test_on_are_imported_and_not_learned(lake, capsys):
    import_episodes(recordings(tape=RECORDING % 2), name="s", lake=lake, group="tape")

    assert splits_by(lake, "tape") == 1
    assert not lake.study("s").record().labelled
    assert "Too few classes have a second tape" in capsys.readouterr().err
