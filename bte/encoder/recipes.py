"""The two ways to train the encoder."""

import math
from dataclasses import dataclass, replace

from bte.games import Game
from bte_schemas.config import Train

# `fast` aims for this many updates, within these bounds on passes over the data.
_FAST_UPDATES = 1250
_FAST_EPOCHS = (3, 40)


@dataclass(frozen=True)
class Recipe:
    name: str
    hidden: int
    latent: int
    batch: int
    learning_rate: float
    epochs: int
    max_steps: int
    """How many of an episode's opening steps are read."""
    max_per_pair: int | None = None
    patience: int | None = None
    """Epochs without a better validation loss before stopping. None keeps the final weights."""

    def per_pair(self, available: int) -> int:
        return min(available, self.max_per_pair or available)

    def updates_per_epoch(self, episodes: int) -> int:
        return max(episodes // self.batch, 1)


def choose_recipe(settings: Train, game: Game, train_episodes: int) -> Recipe:
    if settings.recipe == "paper":
        recipe = Recipe("paper", 128, 32, 2048, 5e-4, 200, game.time_limit, max_per_pair=5000)
    else:
        batch, (fewest, most) = 128, _FAST_EPOCHS
        epochs = min(max(math.ceil(_FAST_UPDATES * batch / train_episodes), fewest), most)
        recipe = Recipe("fast", 64, 32, batch, 4e-2, epochs, game.telling_steps, patience=8)
    return replace(
        recipe,
        epochs=settings.epochs or recipe.epochs,
        max_steps=min(settings.max_steps or recipe.max_steps, game.time_limit),
    )
