"""JaxAHT's held-out and best-response YAMLs, as they are."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bte.games import Game
from bte.games.overcooked_layout import LAYOUTS
from bte.policies.policy import Policy
from bte_pipelines.jaxaht.actors import load_actor
from bte_pipelines.jaxaht.locations import fetch
from bte_pipelines.jaxaht.names import owner
from bte_pipelines.yaml_input import parse_yaml
from bte_schemas.config import JaxAht
from bte_schemas.errors import InputError, suggest

MAX_BYTES = 2 * 2**20

_GAMES = {
    "lbf/lbf_7x7_nolevels": "lbf_7x7",
    "lbf/lbf_12x12": "lbf_12x12",
    **{f"overcooked-v1/{layout}": layout for layout in LAYOUTS},
}


@dataclass(frozen=True)
class Entry:
    name: str
    fields: Mapping[str, Any]
    index: tuple[int, ...]


def game_of(task: str) -> str:
    if task not in _GAMES:
        raise InputError(f"Unknown jaxaht.task {task[:100]!r}. {suggest(task, _GAMES)}")
    return _GAMES[task]


@dataclass(frozen=True)
class HeldOut:
    settings: JaxAht

    @cached_property
    def teammates(self) -> dict[str, Entry]:
        """An entry with several indices gives a teammate for each. With one it keeps its name."""
        found = {}
        for name, fields in self._section(self.settings.settings, "heldout_set").items():
            indices = _indices(name, fields)
            for index in indices:
                full = "_".join([name, *map(str, index)]) if len(indices) > 1 else name
                if full in found:
                    raise InputError(
                        f"{self.settings.settings} gives two teammates the name {full!r}."
                    )
                found[full] = Entry(full, fields, index)
        return found

    @cached_property
    def best_responses(self) -> dict[str, Entry]:
        entries = self._section(self.settings.best_responses, "best_response_set")
        return {
            name: Entry(name, fields, _indices(name, fields)[0]) for name, fields in entries.items()
        }

    def owner(self, response: str) -> str | None:
        return owner(response.removeprefix("br_for_"), self.teammates)

    def response_to(self, teammate: str) -> str | None:
        own = [name for name in self.best_responses if self.owner(name) == teammate]
        if len(own) > 1:
            raise InputError(
                f"{' and '.join(own)} are each named as the best response to {teammate}. Choose "
                f"one with `- {{name: {teammate}, best_response: {own[0]}}}` under teammates."
            )
        return own[0] if own else None

    def load(self, entry: Entry, game: Game) -> Policy:
        try:
            return load_actor(entry.fields, entry.index, self.settings, game)
        except InputError as error:
            raise InputError(
                f"Cannot load {entry.name}: {str(error).rstrip('.')}. Mend its entry, point "
                "jaxaht.root or jaxaht.remap at it, or leave its teammate out of `teammates`."
            ) from error

    def _section(self, location: str, key: str) -> dict[str, Mapping[str, Any]]:
        path, task = fetch(location), self.settings.task
        if not path.is_file():
            raise InputError(f"There is no file {location}. Check the jaxaht paths.")
        with path.open("rb") as file:
            document = parse_yaml(file.read(MAX_BYTES + 1), location, MAX_BYTES)
        tasks = document.get(key) if isinstance(document, dict) else None
        if not isinstance(tasks, dict):
            raise InputError(f"{location} has no `{key}`. Are the two jaxaht files swapped?")
        if task not in tasks:
            raise InputError(f"{location} has no task {task!r}. {suggest(task, map(str, tasks))}")
        entries = tasks[task] or {}
        if not isinstance(entries, dict) or not all(isinstance(e, dict) for e in entries.values()):
            raise InputError(f"{location}: {task} must map each name to its settings.")
        return {str(name): fields for name, fields in entries.items()}


def _indices(name: str, fields: Mapping[str, Any]) -> list[tuple[int, ...]]:
    listed = fields.get("idx_list") or [[]]
    if isinstance(listed, list):
        indices = [tuple(index) if isinstance(index, list) else (index,) for index in listed]
        if all(type(part) is int for index in indices for part in index):
            return indices
    raise InputError(f"The idx_list of {name} must be a list of integers or of pairs of them.")
