import io
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.distance import cdist
from scipy.stats import kendalltau
from sklearn.manifold import trustworthiness

from bte.analysis import likeness
from bte.analysis.audit import audit
from bte.analysis.coverage import best_cover, coverage, random_coverage
from bte.analysis.embedding import fidelity, judge_map, map_latents
from bte.analysis.selection import selections
from bte.games import films
from bte.games.registry import GAMES, draw_recorded
from bte.policies.catalogue import bundled_policies
from bte.rollout.loop import roll_out, start_keys
from bte_pipelines import InputError, import_episodes, place, replay, run
from support import POLICIES, TINY, bte, rows, written


@settings(max_examples=20)
@given(st.integers(0, 99), st.integers(1, 7))
def test_the_chosen_cover_best_and_the_random_baseline_is_the_mean_over_subsets(seed, k):
    points = np.random.default_rng(seed).normal(size=(7, 2))
    distance = cdist(points, points)

    every = [coverage(distance, list(subset)) for subset in combinations(range(7), k)]

    assert coverage(distance, best_cover(distance, k)) == pytest.approx(max(every))
    assert random_coverage(distance, k) == pytest.approx(np.mean(every))


def test_sixty_teammates_with_two_features_get_one_from_each_of_their_ten_families():
    rng, family = np.random.default_rng(0), np.arange(60) % 10
    points = np.c_[family % 5, family // 5] + rng.normal(0, 0.02, (60, 2))
    distance = cdist(points, points)

    chosen = best_cover(distance, 10)

    assert sorted(family[chosen]) == list(range(10))
    assert coverage(distance, chosen) > random_coverage(distance, 10) + 0.1


def test_weighted_picks_rank_new_agents_better_than_random_ones():
    rng, family = np.random.default_rng(0), np.repeat(range(4), [10, 3, 2, 1])
    points = rng.normal(size=(4, 5))[family] + rng.normal(0, 0.05, (16, 5))
    partners, agents = (points @ rng.normal(size=(5, n)) for n in (12, 40))

    found = list(selections(cdist(points, points), partners, seed=0))
    four = found[3]

    assert sorted(family[four.chosen]) == [0, 1, 2, 3]
    assert (family[four.stand_ins] == family).all()
    assert four.tau > 0.9 > four.random_tau
    assert kendalltau(agents[four.stand_ins].mean(0), agents.mean(0)).statistic > 0.9
    assert (found[-1].tau, found[-1].random_tau) == (1, 1)
    assert np.diff([coverage(cdist(points, points), s.chosen) for s in found]).min() >= 0


def test_returns_that_are_noise_give_picks_no_lead_on_partners_that_did_not_choose_them():
    rng, leads = np.random.default_rng(0), []
    for _ in range(8):
        points, noise = rng.normal(size=(10, 8)), rng.normal(size=(10, 6))
        three = next(s for s in selections(cdist(points, points), noise, 0) if len(s.chosen) == 3)
        leads.append(three.tau - three.random_tau)

    assert np.mean(leads) < 0.15


def test_a_chain_of_near_copies_does_not_merge_its_ends():
    places = np.arange(5.0)[:, None] * 0.1

    group = likeness.groups(cdist(places, places), np.full((5, 5), 0.5))

    assert len(set(group)) == 3


def test_the_audit_finds_the_one_beaten_best_response_among_many_equal_ones():
    rng, names = np.random.default_rng(0), list("abcdefghij")
    episodes = pl.concat(
        pl.DataFrame({"episode_return": rng.normal(0.6 * (a + b == "cf"), size=200)}).with_columns(
            teammate=pl.lit(a), partner=pl.lit(b), own_br=a == b
        )
        for a in names
        for b in names
    )

    found = audit(episodes.lazy())

    assert found.filter("significant").select("teammate", "partner").rows() == [("c", "f")]
    assert len(found) == 90


def test_trustworthiness_is_scikit_learns_and_purity_counts_neighbours():
    rng, labels = np.random.default_rng(0), np.arange(120) % 3
    latents = rng.normal(size=(120, 6)) + 50 * labels[:, None]

    judged = judge_map(latents, latents[:, :2], labels)

    assert judged.trustworthiness == pytest.approx(
        trustworthiness(latents, latents[:, :2], n_neighbors=10)
    )
    assert (judged.purity, judged.chance) == (1, 39 / 119)
    assert judge_map(latents, latents[:, :2], rng.permutation(labels)).purity < 0.4


def test_the_map_keeps_far_groups_far_and_gives_each_its_spread():
    rng, group = np.random.default_rng(0), np.arange(240) % 12
    centres = rng.normal(size=(12, 8)) * [3, 2, 1, 0.5, 0.5, 0.5, 0.5, 0.5]
    latents = centres[group] + rng.normal(0, 0.05, (240, 8))

    points = map_latents(latents, 30, held=True).points

    assert fidelity(points, group, cdist(centres, centres)) > 0.9
    assert min(points[group == g].std(0).min() for g in range(12)) > points.std() / 50
    assert fidelity(points, group % 2, np.array([[0, 1], [1, 0]])) is None


def test_select_names_k_teammates_and_refuses_more_than_there_are(finished):
    chosen = finished.table("coverage").filter(k=2).collect().row(0, named=True)

    said = bte(finished.lake, "select", "demo", "-k", 2).out

    assert said.splitlines()[-2:] == chosen["teammates"]
    assert f"is {chosen['tau']:z.2f} against {chosen['random_tau']:z.2f}, on partners" in said
    assert (sum(chosen["weights"]), sum(map(len, chosen["stands_for"]))) == (1, 3)
    assert chosen["coverage"] > chosen["random_coverage"]
    assert bte(finished.lake, "select", "demo", "-k", 4).code == 2


def test_a_renamed_copy_lands_on_its_original_and_a_stranger_is_unlike_them_all(copied, tmp_path):
    before = written(copied, "demo/results/**/*")

    copy = place("demo", "seq_agent_rlexi", name="twin", lake=copied)
    (weights := tmp_path / "new.safetensors").write_bytes(POLICIES["selfplay_s0_final"].to_bytes())
    stranger = bte(copied, "place", "demo", weights)

    assert copy.notes[1] == "twin cannot be told apart from seq_agent_rlexi."
    assert "new is unlike them all" in stranger.out
    points = rows(copied, table="tsne").filter(split="test")
    nearest = cdist(copy.table("placed").select("x", "y").collect(), points["x", "y"]).argmin(1)
    assert (points["teammate"].gather(nearest) == "seq_agent_rlexi").mean() > 0.6
    assert before.items() < written(copied, "demo/results/**/*").items()
    assert Path(copy.report).read_text().count("<h2>Placed: ") == 2


SHAKY = """
from bte.games.registry import GAMES
from bte.policies.base import PolicyInput
from bte.policies.catalogue import bundled_policies

RULES, PARAMS = bundled_policies(GAMES["lbf_7x7"])["seq_agent_lexi"].seated(GAMES["lbf_7x7"])

def act(obs, legal, memory):
    chances, memory = RULES.act(PARAMS, memory, PolicyInput(obs, legal, 0, obs))
    return 0.97 * chances + 0.03 / 6, memory

act.fresh_memory = RULES.fresh_memory()
"""


def test_a_teammate_with_a_few_random_actions_is_a_near_copy(copied, tmp_path, monkeypatch):
    (tmp_path / "shaky.py").write_text(SHAKY)
    monkeypatch.chdir(tmp_path)

    placed = place("demo", "shaky:act", name="shaky", lake=copied)

    nearest = placed.table("neighbours").collect().row(0, named=True)
    assert nearest["separability"] > likeness.ALIKE_SEPARABILITY
    assert placed.notes[1].startswith("shaky is a near copy of seq_agent_lexi:")


def frames(data):
    return Image.open(io.BytesIO(data)).n_frames


def test_replay_writes_every_frame_of_a_stored_episode(finished, scripted, tmp_path):
    for outcome in (finished, scripted):
        episode = rows(outcome.lake, outcome.study).row(1, named=True)
        gif = tmp_path / "e.gif"

        reply = bte(outcome.lake, "replay", outcome.study, episode["episode_id"], "-o", gif)

        assert (reply.out, frames(gif.read_bytes())) == (f"{gif}\n", episode["length"] + 1)
    with pytest.raises(InputError, match="has no episode 'a/b/test/0'"):
        replay("demo", "a/b/test/0", lake=finished.lake)


def test_an_import_replays_and_says_why_it_has_no_ceiling(lake):
    import_episodes(
        {"obs": np.arange(72).reshape(6, 4, 3), "team": ["a", "b"] * 3}, name="s", lake=lake
    )

    assert frames(replay("s", "a/train/0", lake=lake)) == 4
    assert "without policies" in bte(lake, "sql", "s", "FROM ceiling").err
    assert "no policies" in bte(lake, "place", "s", "random").err


@pytest.mark.parametrize("name", ["lbf_7x7", "coord_ring"])
def test_observations_are_recognised_and_each_agent_is_drawn_once_a_frame(name):
    game = GAMES[name]
    player = bundled_policies(game)["random"]
    obs = roll_out(game, [player, player], start_keys(0, "a", "a", "val", range(1))).obs

    film = draw_recorded(obs, game.obs_names)

    bodies = [
        at
        for sprite, at in film.layers
        if sprite.colour == films.TEAMMATE_COLOUR and sprite.size > 0.5
    ]
    assert np.concatenate(bodies)[:, 0].tolist() == list(range(len(obs)))


@pytest.mark.soak
def test_a_roster_of_one_reaches_its_report(lake):
    overrides = TINY | {"teammates": ["seq_agent_lexi"], "episodes.test": 1, "train.epochs": 1}

    outcome = run("demo", lake=lake, overrides=overrides)

    assert outcome.table("coverage").collect()["coverage"].to_list() == [1]
    assert "one level" in bte(lake, "compare", "demo", "--by", "own_br").out
    assert "unlike them all" in bte(lake, "place", "demo", "random").out
