"""JaxAHT's real YAMLs, and the rest of what it accepts in them."""

import json

import flax.linen as nn
import jax
import numpy as np
import pytest
import safetensors.numpy
from flax.traverse_util import flatten_dict

from bte.games.overcooked.layout import LAYOUTS
from bte.games.registry import GAMES
from bte.policies.base import PolicyInput
from bte_pipelines import InputError
from bte_pipelines.config import settings
from bte_pipelines.config.jaxaht.heldout import HeldOut
from bte_schemas.config import JaxAht
from support import LBF

FORAGING = "lbf/lbf_7x7_nolevels"


def real(reference, task, name="heldout_settings", commit="955b797", responses=None):
    folder = reference / "configs" / commit
    other = responses and str(folder / f"global_{responses}.yaml")
    return HeldOut(
        JaxAht(settings=str(folder / f"global_{name}.yaml"), best_responses=other, task=task)
    )


def written(tmp_path, entries, task=FORAGING, **more):
    (tmp_path / "set.yaml").write_text(json.dumps({"heldout_set": {task: entries}}))
    return {"settings": str(tmp_path / "set.yaml"), "task": FORAGING, "root": str(tmp_path)} | more


@pytest.mark.parametrize("task", [FORAGING, *(f"overcooked-v1/{layout}" for layout in LAYOUTS)])
def test_each_best_response_goes_to_the_teammate_that_its_run_was_named_for(reference, task):
    held = real(reference, task, responses="heldout_br")

    pairs = {name: held.response_to(name) for name in held.teammates}

    assert sorted(filter(None, pairs.values())) == sorted(held.best_responses)
    assert {name for name in pairs if not pairs[name]} <= {
        "human_proxy", "entitled_agent", "greedy_closest_teammate"
    }  # fmt: skip
    for name in (name for name in pairs if "_agent_0" in name):
        assert (
            f"_{name.replace('.', '_')}_serious/" in held.best_responses[pairs[name]].fields["path"]
        )


def test_a_missing_file_or_section_of_best_responses_means_none(reference):
    for held in (
        real(reference, FORAGING, commit="8c93ac4"),
        real(reference, "lbf/lbf_12x12", responses="heldout_br"),
    ):
        assert set(map(held.response_to, held.teammates)) == {None}


def test_an_entry_of_several_best_responses_gives_each_teammate_its_own(reference):
    held = real(reference, FORAGING, "validation_settings")

    pairs = {name: held.response_to(name) for name in held.teammates}

    assert len(set(pairs.values()) - {None}) == 13
    assert (pairs["lbrdiv-conf_0_2"], pairs["comedi_0_4"]) == ("lbrdiv-br_0_2", "comedi-br_0_4")
    assert pairs["ippo-mlp_0_1"] == "ippo-mlp-br_0_1"


def test_null_entries_are_dropped_and_a_null_index_means_all(reference, tmp_path):
    path = str(reference / "checkpoints/eval_teammates/lbf/ippo/run0/saved_train_run")
    network = {"actor_type": "mlp", "path": path, "ckpt_key": "final_params", "idx_list": None}
    scripted = {
        kind: {"actor_type": kind} for kind in ("random_agent", "static_agent", "seq_agent")
    }
    held = HeldOut(JaxAht(**written(tmp_path, {"gone": None, "net": network} | scripted, "lbf")))

    policies = {name: held.load(entry, LBF) for name, entry in held.teammates.items()}

    assert [*policies][:2] + [*policies][-3:] == ["net_0", "net_1", *scripted]
    assert policies["random_agent"].params["chances"] == pytest.approx([1 / 6] * 6)
    still = held.load(held.teammates["static_agent"], GAMES["coord_ring"])
    assert still.params["chances"].tolist() == [0, 0, 0, 0, 1, 0]


class Proxy(nn.Module):
    @nn.compact
    def __call__(self, memory, obs):
        seen = nn.LayerNorm()(nn.gelu(nn.Dense(10)(obs)))
        memory, hidden = nn.OptimizedLSTMCell(8)(memory, seen)
        last = nn.gelu(nn.Dense(7)(hidden))
        return memory, nn.Dense(6)(last)


def test_the_foraging_proxy_plays_where_its_weights_are_and_is_else_left_out(
    lake, tmp_path, capsys
):
    entries = {
        "human": {"actor_type": "bc_proxy", "path": "."},
        "e": {"actor_type": "entitled_agent"},
    }
    (tmp_path / "p.yaml").write_text(json.dumps({"jaxaht": written(tmp_path, entries)}))
    held = HeldOut(JaxAht(**written(tmp_path, entries)))
    assert settings.load(tmp_path / "p.yaml", {}, lake).config.names == ["e"]
    assert "Leaving out human" in capsys.readouterr().err
    with pytest.raises(InputError, match="Cannot load human"):
        held.load(held.teammates["human"], LBF)
    theirs = np.zeros(8), np.zeros(8)
    weights = Proxy().init(jax.random.key(0), theirs, np.zeros(24))
    leaves = jax.device_get(flatten_dict(weights["params"], sep="/"))
    safetensors.numpy.save_file(leaves, tmp_path / "policy.safetensors")

    assert settings.load(tmp_path / "p.yaml", {}, lake).config.names == ["e", "human"]
    player = (policy := held.load(held.teammates["human"], LBF)).architecture(LBF)
    ours = player.fresh_memory()
    for obs in np.random.default_rng(0).integers(0, 7, (5, 15)):
        theirs, logits = Proxy().apply(weights, theirs, np.pad(obs, (0, 9)))
        chances, ours = player.act(policy.params, ours, PolicyInput(obs, np.ones(6, bool), 0))
        np.testing.assert_allclose(chances, jax.nn.softmax(logits), atol=1e-5)
