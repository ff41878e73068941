"""The encoder that a recipe names."""

from bte.encoder.base import Encoder
from bte.encoder.recipes import Recipe
from bte.encoder.task import Task


def build_encoder(recipe: Recipe, task: Task) -> Encoder:
    # On demand, as flax takes a second to import.
    if recipe.name == "fast":
        from bte.encoder.fast import FastEncoder

        return FastEncoder(recipe, task if recipe.labels else task.without_labels())
    from bte.encoder.paper import PaperEncoder

    return PaperEncoder(recipe, task)
