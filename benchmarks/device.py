"""Rollout and training speed on JAX's default device. It needs `bte/` alone: no Ray, no lake."""

import time
from itertools import islice, product

import jax
import numpy as np

from bte.encoder.building import build_encoder
from bte.encoder.corpus import Corpus
from bte.encoder.recipes import choose_recipe
from bte.encoder.sequences import Sequences
from bte.encoder.task import Task
from bte.encoder.training import Learner
from bte.games.base import Game
from bte.games.registry import GAMES
from bte.policies.catalogue import best_response_name, bundled_policies
from bte.rollout.episodes import Episodes
from bte.rollout.loop import max_episodes, roll_out, slots_for, start_keys
from bte_schemas.config import Train

TEAMMATE = "selfplay_s0_final"
CALLS = 10


def rollouts(game: Game) -> Episodes:
    policies, most = bundled_policies(game), max_episodes(game)
    players = policies[TEAMMATE], policies[best_response_name(TEAMMATE)]
    keys = start_keys(0, TEAMMATE, TEAMMATE, "train", range(most))
    used = slots_for(game, jax.default_backend())
    for width in sorted({game.slots, most}):
        roll_out(game, [*players], keys, width)
        began = time.perf_counter()
        played = roll_out(game, [*players], keys, width)
        rate = played.lengths.sum() / (time.perf_counter() - began)
        print(f"{game.name}, {width:,} slots{' (used)' * (width == used)}: {rate:,.0f} steps/s")
    return played


def training(game: Game, played: Episodes, teammates: int, episodes: int) -> None:
    """The update of a study of that size, on labels that are made up."""
    names = list(map(str, range(teammates)))
    task = Task.of_game(game, tuple(product(names, names)))
    recipe, rng = choose_recipe(Train(), task, episodes), np.random.default_rng(0)
    labels = rng.integers(len(task.pairs), size=len(played.lengths))
    frames = game.compact.narrow_rows(played.obs)
    sequences = Sequences.of(frames, played.lengths, labels, played.actions)
    learner = Learner(build_encoder(recipe, task), episodes)
    calls = list(islice(learner.epoch(Corpus.of(sequences), rng), CALLS))
    state = learner.start(sequences, 0)
    for some in (calls[:2], calls):
        began = time.perf_counter()
        for batches in some:
            state, _ = learner.update(state, batches)
        jax.block_until_ready(state)
    rate = sum(batches.real.size for batches in calls) / (time.perf_counter() - began)
    print(f"{game.name}, training for {teammates} teammates: {rate:,.0f} steps/s")


def main() -> None:
    print(jax.devices())
    for name, studies in (("lbf_7x7", [(8, 32_000), (23, 10**6)]), ("coord_ring", [(18, 15_552)])):
        played = rollouts(GAMES[name])
        for study in studies:
            training(GAMES[name], played, *study)


if __name__ == "__main__":
    main()
