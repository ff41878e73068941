"""What an export says of itself, so that an import gives the same episodes back."""

from typing import ClassVar

from pydantic import BaseModel

MINARI_KEY = "bte"


class MinariNotes(BaseModel):
    """In a dataset's `metadata.json`, under MINARI_KEY."""

    HAS_FINAL: ClassVar = "has_final_obs"
    """An episode's attribute. If it is false, its last observation only repeats the one before."""

    obs_names: list[str]
    action_names: list[str] = []
    idle: int = -1
    """The choice of a seat that did not act."""
    lacks: list[str] = []
    """Of `actions`, `rewards` and `terminated`, those that are zeros only as Minari needs them."""
    group: str | None = None
    best_responses: bool = False
