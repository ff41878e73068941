"""Imports whose right answers are known, run as a user runs them."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

from benchmarks import families, judging, known_answers
from bte_pipelines import import_episodes, run, select
from support import bte, rows


def test_continuous_actions_give_the_distances_and_a_planted_copy(lake):
    family = families.continuous(seed=5, gap=0.8, each=300)
    names = np.array(family.columns["teammate"], object)
    names[np.flatnonzero(family.played == 0)[::2]] = "t00 again"
    import_episodes(family.columns | {"teammate": list(names)}, name="s", lake=lake)

    reply = bte(lake, "run", "s", "--set", "train.epochs=4")

    assert "t00 and t00 again cannot be told apart by the encoder" in reply.out
    assert "Caution" not in reply.out
    distances = lake.table("s", "distances").collect()
    assert (distances["alike"].sum(), distances["exact"].any()) == (7 + 2, False)
    learned = np.delete(np.delete(judging.distances(lake, "s"), 1, 0), 1, 1)
    assert judging.rho(learned, family.distance) > 0.9
    assert abs(learned - family.distance).max() < 0.12
    assert lake.table("s", "map_quality").collect()["fidelity"].min() > 0.8
    assert not {"t00", "t00 again"} <= set(select("s", 6, lake=lake)["teammates"])


def test_without_labels_drifting_walkers_form_their_clusters(walkers):
    outcome, lake = walkers, walkers.lake

    found = rows(lake, "s").join(rows(lake, "s", "clusters"), on="episode_id")
    agreement = adjusted_rand_score(found["robot"], found["cluster"])
    assert (len(found), agreement > 0.9) == (450, True)
    assert set(outcome.table("cluster_labels").collect()["adjusted_rand"]) == {agreement}
    summary = outcome.table("cluster_summary").collect()
    assert sorted(summary["mean_return"].round()) == [0, 1, 2]
    typical = summary.explode("typical").join(found, left_on="typical", right_on="episode_id")
    assert typical["cluster"].equals(typical["cluster_right"])
    assert rows(lake, "s", "latents")["predicted_teammate"].is_null().all()
    assert "form 3 clusters" in Path(outcome.report).read_text()


def test_classes_that_part_late_are_named(lake):
    rng, team = np.random.default_rng(0), np.arange(400) % 2
    obs = (
        rng.normal(size=(400, 600, 3)) + 10 * team[:, None, None] * (np.arange(600) >= 450)[:, None]
    )
    split = ["train"] * 84 + ["val"] * 12 + ["test"] * 304
    import_episodes({"obs": obs, "team": team, "split": split}, name="s", lake=lake)

    outcome = run("s", lake=lake, overrides={"train.epochs": 2}, until="encode")

    by_steps = outcome.table("accuracy_by_steps").group_by("steps")
    shares = dict(by_steps.agg(pl.sum("correct") / pl.sum("n")).collect().rows())
    assert (shares[600], shares[256] < 0.8) == (1, True)


@pytest.mark.soak
def test_noise_is_one_cluster_and_a_hidden_parameter_spreads_the_latents(lake, capsys):
    known_answers.noise(lake, seed=3)
    known_answers.spread(lake, seed=3)

    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["met", "met"]
    assert bte(lake, "run", "noise").out.count("Caution: the encoder found no behaviour") == 1
