"""The two ways to train the encoder."""

import math
from dataclasses import dataclass, replace

from bte.encoder.task import Task
from bte_schemas.config import Train

_MOST_FAST_EPOCHS = 40
_MANY_EPISODES = 200_000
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
    weight_decay: float = 0.0
    adam_share: float = 1.0
    """Of the learning rate, for the weights that Muon leaves to Adam."""
    own_units: int = 0
    """The width of the network that each policy has to itself."""
    fitted_steps: int | None = None
    """Training reads only so many. Later steps are mostly padding and repeats of a deadlock."""

    @property
    def training_steps(self) -> int:
        return min(self.fitted_steps or self.max_steps, self.max_steps)

    def per_pair(self, available: int) -> int:
        return min(available, self.max_per_pair or available)

    def updates_per_epoch(self, episodes: int) -> int:
        return max(episodes // self.batch, 1)


def choose_recipe(settings: Train, task: Task, train_episodes: int) -> Recipe:
    if settings.recipe == "fast":
        recipe = _fast(task, train_episodes)
    else:
        # The published sizes are for LBF's 100 steps and for Overcooked's 400.
        sizes = (128, 32, 2048) if task.longest <= 100 else (64, 16, 1024)
        recipe = Recipe("paper", *sizes, 5e-4, 200, task.longest, max_per_pair=5000)
    return replace(
        recipe,
        epochs=settings.epochs or recipe.epochs,
        max_steps=min(settings.max_steps or recipe.max_steps, task.longest),
        fitted_steps=None if settings.max_steps else recipe.fitted_steps,
    )


def _fast(task: Task, episodes: int) -> Recipe:
    def epochs(to_see: int, fewest: int) -> int:
        return min(max(math.ceil(to_see / episodes), fewest), _MOST_FAST_EPOCHS)

    steps = task.game.telling_steps if task.game else _MOST_IMPORTED_STEPS
    if not (task.game and task.game.moves):
        return Recipe(
            "fast", 64, 32, 128, 4e-2, epochs(160_000, 3), steps, patience=8, weight_decay=0.15
        )
    few = episodes < _MANY_EPISODES
    hidden, own, batch, share = (96, 16, 64, 0.75) if few else (128, 24, 256, 0.3)
    fitted = steps * 5 // 16
    passes = epochs(3_750_000 // fitted, 4)
    return Recipe(
        "fast", hidden, 32, batch, 2e-2, passes, steps,
        patience=8, weight_decay=0.03, adam_share=share, own_units=own, fitted_steps=fitted,
    )  # fmt: skip
