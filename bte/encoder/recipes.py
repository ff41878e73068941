"""The two ways to train the encoder."""

import math
from dataclasses import dataclass, replace

from bte.encoder.task import Task
from bte_schemas.config import Train

# `fast` aims for this many updates, within these bounds on passes over the data.
_FAST_UPDATES = 1250
_FAST_EPOCHS = (3, 40)
_MOST_IMPORTED_STEPS = 400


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


def choose_recipe(settings: Train, task: Task, train_episodes: int) -> Recipe:
    if settings.recipe == "fast":
        batch, (fewest, most) = 128, _FAST_EPOCHS
        epochs = min(max(math.ceil(_FAST_UPDATES * batch / train_episodes), fewest), most)
        steps = task.game.telling_steps if task.game else _MOST_IMPORTED_STEPS
        recipe = Recipe("fast", 64, 32, batch, 4e-2, epochs, steps, patience=8)
    else:
        # The published sizes are for LBF's 100 steps and for Overcooked's 400.
        sizes = (128, 32, 2048) if task.longest <= 100 else (64, 16, 1024)
        recipe = Recipe("paper", *sizes, 5e-4, 200, task.longest, max_per_pair=5000)
    return replace(
        recipe,
        epochs=settings.epochs or recipe.epochs,
        max_steps=min(settings.max_steps or recipe.max_steps, task.longest),
    )
