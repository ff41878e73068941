"""The policies that come with the package."""

from importlib.resources import files

from bte.games import Game
from bte.policies.lbf_scripted import Greedy, Sequential
from bte.games.overcooked_layout import LAYOUTS
from bte.policies.overcooked_scripted import ScriptedCook
from bte.policies.policy import Policy

_MAJOR = 100  # Above any board's size, so the other coordinate only breaks ties.

_FORAGERS = {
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


def best_response_name(teammate: str) -> str:
    return f"br_for_{teammate}"


def bundled_policies(game: Game) -> dict[str, Policy]:
    """The scripted teammates, and the best responses that were trained for them on `game`."""
    policies = dict(_COOKS if game.name in LAYOUTS else _FORAGERS)
    for teammate in list(policies):
        weights = files("bte.policies") / "bundled" / game.name / f"{teammate}.safetensors"
        if weights.is_file():
            policies[best_response_name(teammate)] = Policy.from_bytes("mlp", weights.read_bytes())
    return policies
