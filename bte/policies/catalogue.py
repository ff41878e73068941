"""The policies that come with the package."""

from bte.games.base import Game
from bte.policies.policy import Policy
from bte_schemas.config import Learn


def self_play_teammates(seeds: int, steps: int, early: float, mid: float) -> dict[str, Learn]:
    return {
        f"selfplay_s{seed}_{stage}": Learn(method="self_play", seed=seed, steps=steps, snapshot=at)
        for seed in range(seeds)
        for stage, at in (("early", early), ("mid", mid), ("final", 1.0))
    }


def best_response_name(teammate: str) -> str:
    return f"br_for_{teammate}"


def bundled_policies(game: Game) -> dict[str, Policy]:
    """The scripted and learned teammates of `game`, and the best responses to them."""
    policies = {**game.scripted, "random": Policy("uniform", {})}
    teammates = [*policies, *game.learned]
    for role, name_of in (("teammates", str), ("best_responses", best_response_name)):
        for teammate in teammates:
            file = game.weights and game.weights / role / f"{teammate}.safetensors"
            if file and file.is_file():
                policies[name_of(teammate)] = Policy.from_bytes("mlp", file.read_bytes())
    return policies
