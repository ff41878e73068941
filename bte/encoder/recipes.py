"""The two ways to train the encoder."""

import math
from dataclasses import dataclass, replace

from bte.encoder.task import Task
from bte_schemas.config import Train

_MANY_EPISODES = 200_000
_SHORT_EPISODE = 100
_MANY_CHOICES = 16
_MANY_REPEATS = 10
_BATCH_STEPS = 2048
_FEWEST_UPDATES_PER_EPOCH = 100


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
    reads: str = "observations"
    labels: bool = True
    partner_view: bool = False
    """Each frame goes on with what the partner saw, from which its actions are predicted."""
    patience: int | None = None
    """Epochs without a better checkpoint before stopping. None keeps the final weights."""
    updates_per_call: int = 1
    """Of the compiled program, whose call can cost as much as a small update."""
    muon: bool = True
    weight_decays: tuple[float, float] = (0.0, 0.0)
    """At the first update and the last. Validation finds the best point on the way."""
    clock: float = 0.0
    """How loudly the state's layers hear the time."""
    adam_share: float = 1.0
    """Of the learning rate, for the weights that Muon leaves to Adam."""
    averaging: float = 0.0
    """The share of itself that the running mean of the weights keeps at each update."""
    code: int = 0
    """How many numbers describe a policy."""
    style: int = 0
    """How many more describe the ways in which one teammate's episodes differ."""
    habit_stride: int = 1
    """One row in so many trains the heads that the latent comes from."""
    chunk: int = 0
    """A row of a batch is two runs of so many steps."""
    opening_share: float = 0.0
    """Of the rows, those that are an episode's first steps."""

    def per_pair(self, available: int) -> int:
        return min(available, self.max_per_pair or available)

    def updates_per_epoch(self, episodes: int) -> int:
        """A row from each episode. Under `fast`, a small study gives several."""
        if self.name != "fast":
            return max(episodes // self.batch, 1)
        calls = round(episodes / self.batch / self.updates_per_call)
        return max(calls * self.updates_per_call, _FEWEST_UPDATES_PER_EPOCH)

    def rows(self, episodes: int) -> int:
        """How many are trained on in all."""
        return self.epochs * self.updates_per_epoch(episodes) * self.batch


def choose_recipe(settings: Train, task: Task, train_episodes: int) -> Recipe:
    steps = min(settings.max_steps or task.longest, task.longest)
    if settings.recipe == "fast":
        recipe = _fast(settings, task, train_episodes, steps)
    else:
        # The published sizes are for LBF's 100 steps and for Overcooked's 400.
        sizes = (128, 32, 2048) if task.longest <= 100 else (64, 16, 1024)
        recipe = Recipe("paper", *sizes, 5e-4, 200, steps, max_per_pair=5000)
    return replace(recipe, epochs=settings.epochs or recipe.epochs)


def _fast(settings: Train, task: Task, episodes: int, steps: int) -> Recipe:
    labels, short = settings.names_classes(len(task.pairs)), steps <= _SHORT_EPISODE
    many, policies = episodes >= _MANY_EPISODES, max(len(task.teammates), len(task.partners))
    reads = settings.reads or ("actions" if task.actions.seats else "observations")
    # Without labels, a chunk is all that a style is estimated from in training.
    chunk = min(
        (10 if short else 16) if labels else min(max(steps // 4, 10), 32), math.ceil(steps / 2)
    )
    recipe = Recipe(
        "fast",
        hidden=160 if many else 96,
        latent=32,
        batch=min(_BATCH_STEPS // (2 * chunk) // 8 * 8, 128) * (2 if many else 1),
        learning_rate=2e-2,
        epochs=1,
        max_steps=steps,
        reads=reads,
        # In the bundled games, the teammate sees all that its partner does.
        partner_view=bool(
            labels and reads == "actions" and task.paired and task.game and not task.game.describe
        ),
        labels=labels,
        patience=5,
        updates_per_call=10,
        # A loud clock teaches that everybody idles late, in a game that ends when it is won.
        clock=0.15 if short else 1.0,
        adam_share=0.3 if many else 0.75,
        averaging=0.95,
        code=min(policies + 8, 48) if labels else 1,
        style=8 if labels else 24,
        habit_stride=(4 if many else 2) if labels else 1,
        chunk=chunk,
        opening_share=0.6 if short else 0.1,
    )
    # A short episode says little, so its model must be finer. So must one that has no labels.
    updates = 5000 if many else 1500 if not labels else 1300 if short else 1000
    recipe = replace(recipe, epochs=max(round(updates / recipe.updates_per_epoch(episodes)), 1))
    # The more often each step is seen, the harder it must be to learn it by heart.
    repeats = recipe.rows(episodes) * 2 * chunk / (episodes * steps)
    least = 0.1 if labels and not many else 0.03
    most = min(repeats / 20, 3.0) * (2 if len(task.actions.choices) > _MANY_CHOICES else 1)
    recipe = replace(recipe, weight_decays=(max(most, least), least))
    if repeats <= _MANY_REPEATS:
        return recipe
    # Muon learns faint directions as fast as strong ones, and in few episodes those are noise.
    recipe = replace(recipe, muon=False, hidden=64, learning_rate=1e-2)
    if not labels:
        return recipe
    # Few episodes have no steps to spare, and policies must share what is learned of them.
    return replace(recipe, opening_share=0.0, code=min(recipe.code, max(policies, 4)))
