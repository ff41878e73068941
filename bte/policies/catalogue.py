"""The policies that come with the package."""

from importlib.resources import files

from bte.games.base import Game
from bte.games.lbf import Foraging
from bte.games.overcooked import Overcooked
from bte.policies.lbf_scripted import Greedy, Sequential
from bte.policies.overcooked_scripted import ScriptedCook
from bte.policies.policy import Policy
from bte_schemas.config import Learn

_MAJOR = 100  # Above any board's size, so the other coordinate only breaks ties.

FORAGERS = {
    "seq_agent_lexi": Policy("lbf_sequential", Sequential.ordered_by(row=_MAJOR, col=1)),
    "seq_agent_rlexi": Policy("lbf_sequential", Sequential.ordered_by(row=-_MAJOR, col=-1)),
    "seq_agent_col": Policy("lbf_sequential", Sequential.ordered_by(row=1, col=_MAJOR)),
    "seq_agent_rcol": Policy("lbf_sequential", Sequential.ordered_by(row=-1, col=-_MAJOR)),
    "seq_agent_nearest": Policy("lbf_sequential", Sequential.ordered_by(distance=1)),
    "seq_agent_farthest": Policy("lbf_sequential", Sequential.ordered_by(distance=-1)),
    "entitled_agent": Policy("lbf_entitled", {}),
    "greedy_closest_teammate": Policy("lbf_greedy", Greedy.preferring(near_other=1)),
    "greedy_closest_self": Policy("lbf_greedy", Greedy.preferring(near_self=1)),
    "greedy_closest_avg": Policy("lbf_greedy", Greedy.preferring(near_self=1, near_other=1)),
    "greedy_lowest_level": Policy("lbf_greedy", Greedy.preferring(low_level=1)),
    "greedy_highest_level": Policy("lbf_greedy", Greedy.preferring(low_level=-1)),
}

_COOKS = {
    "independent_agent_0": Policy("cook", ScriptedCook.handling(onions=True, plates=True)),
    "onion_agent_0": Policy("cook", ScriptedCook.handling(onions=True, plates=False)),
    "plate_agent_0": Policy("cook", ScriptedCook.handling(onions=False, plates=True)),
}


def _self_play(seeds: int, steps: int, early: float, mid: float) -> dict[str, Learn]:
    return {
        f"selfplay_s{seed}_{stage}": Learn(method="self_play", seed=seed, steps=steps, snapshot=at)
        for seed in range(seeds)
        for stage, at in (("early", early), ("mid", mid), ("final", 1.0))
    }


LEARNED = {
    "lbf_7x7": {
        **_self_play(seeds=3, steps=2_000_000, early=0.15, mid=0.35),
        **{
            f"brdiv_s{seed}_m{member}": Learn(
                method="brdiv", seed=seed, steps=8_000_000, member=member
            )
            for seed in range(2)
            for member in range(3)
        },
    },
    "coord_ring": _self_play(seeds=5, steps=1_500_000, early=0.15, mid=0.35),
}
"""How each bundled learned teammate was made, in a study of seed 0."""


def best_response_name(teammate: str) -> str:
    return f"br_for_{teammate}"


def bundled_policies(game: Game) -> dict[str, Policy]:
    """The scripted and learned teammates of `game`, and the best responses to them."""
    policies = {
        **(FORAGERS if isinstance(game, Foraging) else {}),
        **(_COOKS if isinstance(game, Overcooked) else {}),
        "random": Policy("uniform", {}),
    }
    teammates = [*policies, *LEARNED.get(game.name, {})]
    for role, name_of in (("teammates", str), ("best_responses", best_response_name)):
        for teammate in teammates:
            weights = (
                files("bte.policies") / "bundled" / game.name / role / f"{teammate}.safetensors"
            )
            if weights.is_file():
                policies[name_of(teammate)] = Policy.from_bytes("mlp", weights.read_bytes())
    return policies
