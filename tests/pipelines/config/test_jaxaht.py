import json
import shutil
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bte.games.overcooked.view import KitchenView
from bte.games.registry import GAMES
from bte.policies.base import PolicyInput
from bte.policies.mlp import forward
from bte_pipelines import InputError, run
from bte_pipelines.config.jaxaht.heldout import HeldOut, game_of
from bte_pipelines.config.jaxaht.names import owner
from bte_schemas.config import JaxAht
from stand_in_hub import environment_for, hub
from support import BTE, bte, rows

FORAGING, RING = "lbf/lbf_7x7_nolevels", "overcooked-v1/coord_ring"
FEW = {"train": 4, "val": 1, "test": 1}


@pytest.fixture
def files(reference, tmp_path):
    copy = shutil.copytree(
        reference / "checkpoints", tmp_path / "files", copy_function=shutil.copyfile
    )
    for folder in [copy, *copy.rglob("*/")]:
        folder.chmod(0o755)
    return copy


def section(folder, task=FORAGING, **more):
    names = {"settings": "heldout_settings.yaml", "best_responses": "heldout_br.yaml", "root": ""}
    return {key: f"{folder}/{name}" for key, name in names.items()} | {"task": task} | more


def pipeline(files, teammates, **more):
    document = {"jaxaht": section(files, **more), "episodes": FEW}
    (files / "p.yaml").write_text(
        json.dumps(document | ({"teammates": teammates} if teammates else {}))
    )
    return files / "p.yaml"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def chances(policy, game, obs, legal, first):
    player = policy.architecture(game)

    def step(memory, seen):
        memory = jax.tree.map(lambda a, b: jnp.where(seen[2], a, b), player.fresh_memory(), memory)
        return player.act(policy.params, memory, PolicyInput(*seen[:2], 0))[::-1]

    return np.asarray(jax.lax.scan(step, player.fresh_memory(), (obs, legal, first))[1])


@pytest.mark.parametrize("task", [FORAGING, RING])
def test_log_probabilities_match_the_reference(reference, task):
    held = HeldOut(JaxAht(**section(reference / "checkpoints", task, always_sample=True)))
    recorded = np.load(reference / "checkpoints" / "logits" / f"{task.split('/')[1]}.npz")
    game, entries = GAMES[game_of(task)], held.teammates | held.best_responses
    names = [key.removesuffix(".logp") for key in recorded if key.endswith(".logp")]

    assert len(names) >= 8
    for name in names:
        ours = chances(
            held.load(entries[name], game), game, *map(recorded.get, ("obs", "mask", "first"))
        )
        legal = recorded["mask"].astype(bool)
        np.testing.assert_allclose(np.log(ours[legal]), recorded[f"{name}.logp"][legal], atol=1e-4)


def test_test_mode_takes_the_likeliest_action(reference):
    held, game = HeldOut(JaxAht(**section(reference / "checkpoints"))), GAMES["lbf_7x7"]
    recorded = np.load(reference / "checkpoints" / "logits" / "lbf_7x7_nolevels.npz")
    policy = held.load(held.best_responses["br_for_comedi_1_0"], game)

    ours = chances(policy, game, *map(recorded.get, ("obs", "mask", "first")))

    np.testing.assert_array_equal(ours, np.eye(6)[recorded["br_for_comedi_1_0.logp"].argmax(1)])


def test_the_human_proxy_has_the_recorded_features_logits_and_actions(reference):
    held, game = HeldOut(JaxAht(**section(reference / "checkpoints", RING))), GAMES["coord_ring"]
    trace = np.load(reference / "checkpoints" / "logits" / "coord_ring_human_proxy.npz")
    policy, obs = (
        held.load(held.teammates["human_proxy"], game),
        trace["obs"][:, :-1].reshape(-1, 650),
    )

    features = jax.jit(jax.vmap(lambda o: policy.architecture(game).features(KitchenView(o))))(obs)
    played = chances(policy, game, obs[::2], np.ones((1600, 6), bool), np.arange(1600) % 400 == 0)

    np.testing.assert_array_equal(features, trace["features"].reshape(-1, 96))
    logits = forward(policy.params, features[::2], "relu")
    np.testing.assert_allclose(logits, trace["logits"].reshape(-1, 7), atol=1e-4)
    np.testing.assert_array_equal(played.argmax(1), trace["actions"][..., 0].ravel())


@pytest.mark.parametrize(
    ("task", "until"),
    [(FORAGING, "population"), pytest.param(RING, "ceiling", marks=pytest.mark.soak)],
)
def test_names_and_pairs_are_upstreams(lake, files, task, until):
    expected = json.loads((files / "expected_pairs.json").read_text())[task]
    held = HeldOut(JaxAht(**section(files, task)))

    reply = bte(
        lake, "run", pipeline(files, expected["teammates_kept"], task=task), "--until", until
    )

    assert list(held.teammates) == expected["expanded_teammates"]
    assert [name for name in held.teammates if held.response_to(name)] == expected["teammates_kept"]
    played = lake.views("p").record.policies["best_responses"]
    assert {name: played[name].source for name in expected["teammates_kept"]} == {
        owner(name.removeprefix("br_for_"), held.teammates): name
        for name in expected["best_responses"]
    }
    pairs = lake.views("p").record.pairs
    assert len(pairs) == expected["num_pairs"]
    if until == "ceiling":
        assert set(rows(lake, "p").select("teammate", "partner").rows()) == set(pairs)
        names = sorted(expected["teammates_kept"])
        for row in rows(lake, "p", "posterior").to_dicts():
            assert all(
                row[f"p_{who}"][names.index(row[who])] > 1e-4 for who in ("teammate", "partner")
            )
    assert "are one policy" in reply.err


def test_a_teammate_without_a_best_response_is_reported_and_gets_one(lake, files):
    reply = bte(
        lake,
        "run",
        pipeline(files, ["comedi_1_1"]),
        "--until=population",
        "--set=population.steps=1",
    )

    assert "no best response yet, so training for: comedi_1_1" in reply.err
    assert "trained" in lake.views("p").record.policies["best_responses"]["comedi_1_1"].source


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("idx_list: [0]", "idx_list: [9]", r"index \[9\] is out of range"),
        ("idx_list: [0]", "idx_list: [[0, 0]]", "out of range"),
        ("ckpt_key: final_params", "ckpt_key: final_param", "Did you mean 'final_params'"),
        ("lbf/ippo/run0", "overcooked-v1/coord_ring/ippo/run0", "size 650, and lbf_7x7 has 15"),
        ("lbf/ippo/run0", "lbf/ippo/run9", "no checkpoint at"),
        ("lbf/ippo/run0/saved_train_run", "lbf/ippo", "cannot be read as an orbax checkpoint"),
        ("actor_type: mlp", "actor_type: s5", "does not hold a s5 actor"),
        ("actor_type: mlp", "actor_type: mpl", "Did you mean 'mlp'"),
    ],
)
def test_a_bad_entry_stops_the_run_by_name(lake, files, old, new, cause):
    edit(files / "heldout_settings.yaml", old, new)

    with pytest.raises(InputError, match=f"Cannot load ippo_mlp: .*{cause}"):
        run(pipeline(files, None), lake=lake)

    assert lake.studies() == []


def test_weights_overwritten_in_place_are_noticed_and_gone_ones_are_not_missed(lake, files):
    run(pipeline(files, ["ippo_mlp"]), lake=lake, until="population")
    folder = files / "results/lbf/ppo_br_s5"
    shutil.rmtree(folder / "ippo_mlp_0")
    (folder / "ippo_mlp_s2c0_2_0").rename(folder / "ippo_mlp_0")

    for again in (files / "p.yaml", "p"):
        with pytest.raises(InputError, match="other weights for the best response to 'ippo_mlp'"):
            run(again, lake=lake)
    shutil.rmtree(files)
    assert run("p", lake=lake, until="population").computed == []


@pytest.mark.parametrize(
    ("source", "teammate"),
    [
        ("ippo_mlp_0", "ippo_mlp"),
        ("ippo_mlp_s2c0_2_0", "ippo_mlp_s2c0"),
        ("brdiv_conf_1", "brdiv-conf_1"),
        ("brdiv_conf_10", "brdiv-conf_10"),
        ("brdiv_conf_11", None),
    ],
)
def test_a_best_response_belongs_to_one_teammate(source, teammate):
    assert owner(source, ["ippo_mlp", "ippo_mlp_s2c0", "brdiv-conf_1", "brdiv-conf_10"]) == teammate


def test_hub_urls_and_remapped_paths_give_the_same_policies(lake, files, tmp_path):
    run(pipeline(files, ["ippo_mlp"]), name="local", lake=lake, until="population")
    moved = shutil.move(files / "results/lbf/ppo_br_s5", tmp_path / "moved")
    remote = section(
        "hf://datasets/lab/agents",
        remap={"results": "nowhere", "results/lbf/ppo_br_s5": str(moved)},
    )
    Path(tmp_path, "hub.yaml").write_text(json.dumps({"jaxaht": remote, "teammates": ["ippo_mlp"]}))

    with hub(files) as endpoint:
        env = environment_for(endpoint, tmp_path / "cache")
        command = [BTE, "run", tmp_path / "hub.yaml", "--until=population", "--lake", lake.url]
        done = subprocess.run(command, env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert lake.views("hub").record.policies == lake.views("local").record.policies
