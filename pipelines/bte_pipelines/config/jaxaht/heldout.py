"""JaxAHT's held-out and best-response YAMLs, as they are."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from bte.games.base import Game
from bte.games.overcooked.layout import LAYOUTS
from bte.policies.policy import Policy
from bte_pipelines.config.jaxaht.actors import Fields, every_index, load_actor
from bte_pipelines.config.jaxaht.locations import fetch
from bte_pipelines.config.jaxaht.names import spelled
from bte_pipelines.config.yaml_input import parse_yaml
from bte_pipelines.progress import say
from bte_schemas.config import JaxAht
from bte_schemas.errors import InputError, suggest

MAX_BYTES = 2 * 2**20

_GAMES = {
    "lbf/lbf_7x7_nolevels": "lbf_7x7",
    "lbf/lbf_12x12": "lbf_12x12",
    **{f"overcooked-v1/{layout}": layout for layout in LAYOUTS},
}
_OLDER_NAMES = {"lbf": "lbf/lbf_7x7_nolevels"}


@dataclass(frozen=True)
class Entry:
    name: str
    fields: Fields
    index: tuple[int, ...]
    key: str
    """Its name in the file, which several can share."""


def game_of(task: str) -> str:
    if (task := _OLDER_NAMES.get(task, task)) not in _GAMES:
        raise InputError(f"Unknown jaxaht.task {task[:100]!r}. {suggest(task, _GAMES)}")
    return _GAMES[task]


@dataclass(frozen=True)
class HeldOut:
    settings: JaxAht

    @cached_property
    def teammates(self) -> dict[str, Entry]:
        location, task = self.settings.settings, self.settings.task
        if (tasks := self._tasks(location, "heldout_set")) is None:
            raise InputError(f"{location} has no `heldout_set`. Are the two jaxaht files swapped?")
        if (entries := self._of_task(location, tasks)) is None:
            raise InputError(f"{location} has no task {task!r}. {suggest(task, map(str, tasks))}")
        return self._expanded(location, entries)

    @cached_property
    def best_responses(self) -> dict[str, Entry]:
        """An entry's own name stands for its first index too."""
        location = self.settings.best_responses or self.settings.settings
        tasks = self._tasks(location, "best_response_set")
        if tasks is None and location != self.settings.settings:
            raise InputError(
                f"{location} has no `best_response_set`. Leave it out, or name another."
            )
        found = self._expanded(location, self._of_task(location, tasks or {}) or {})
        return {entry.key: entry for entry in reversed(found.values())} | found

    def response_to(self, teammate: str) -> str | None:
        own = self.teammates[teammate]
        by_key: dict[str, list[Entry]] = defaultdict(list)
        for name, entry in self.best_responses.items():
            if name == entry.name:
                by_key[spelled(entry.key)].append(entry)
        exact = {spelled(f"br_for_{name}") for name in (own.name, _indexed(own.key, own.index))}
        if own.name == own.key and not own.index and not own.key[-1].isdigit():
            exact.add(spelled(f"br_for_{own.key}_0"))  # Its run, where the entry has no index.
        others = {spelled(f"br_for_{name}") for name in self.teammates.keys() - {teammate}}
        fitting = sorted({e.key for key in exact - others for e in by_key.get(key, [])})
        if len(fitting) > 1:
            raise InputError(
                f"{' and '.join(fitting)} are each named as the best response to {teammate}. "
                f"Choose one with `- {{name: {teammate}, best_response: NAME}}` under teammates."
            )
        if fitting and (own.name != own.key or len(by_key[spelled(fitting[0])]) == 1):
            return fitting[0]
        # One entry for a whole entry of teammates: by their index, or else in their order.
        stem = spelled(own.key)
        keys = (*map(spelled, fitting), f"br_for_{stem}", f"{stem.removesuffix('_conf')}_br")
        responses = next((by_key[key] for key in keys if by_key.get(key)), [])
        siblings = [entry for entry in self.teammates.values() if entry.key == own.key]
        if same := [entry.name for entry in responses if entry.index == own.index]:
            return same[0]
        if len(responses) == len(siblings):
            response = responses[siblings.index(own)]
            return None if response.index in [s.index for s in siblings] else response.name
        return fitting[0] if fitting else None

    def bounds(self, name: str) -> tuple[float, float] | None:
        """Those of the return that `bte` stores, which in Overcooked has no shaping."""
        entry, sparse = self.teammates[name], game_of(self.settings.task) in LAYOUTS
        metrics = entry.fields.get("performance_bounds") or {}
        siblings = [other for other in self.teammates.values() if other.key == entry.key]
        try:
            given = metrics.get("base_return" if sparse else "returned_episode_returns")
            if given is None:
                return None
            low, high = given[siblings.index(entry)] if isinstance(given[0], list) else given
            return float(low), float(high)
        except (AttributeError, LookupError, TypeError, ValueError):
            say(
                "note",
                f"The performance_bounds of {name} have no [low, high] for it, and are unused.",
            )
            return None

    def playable(self, game: Game) -> Iterator[str]:
        """All the teammates but LBF's human proxy, whose weights JaxAHT publishes apart."""
        for name, entry in self.teammates.items():
            if entry.fields.get("actor_type") == "bc_proxy" and "human_proxy" not in game.families:
                try:
                    load_actor(entry.fields, entry.index, self.settings, game)
                except InputError as error:
                    say("note", f"Leaving out {name}: {str(error).rstrip('.')}.")
                    continue
            yield name

    def load(self, entry: Entry, game: Game) -> Policy:
        try:
            return load_actor(entry.fields, entry.index, self.settings, game)
        except InputError as error:
            raise InputError(
                f"Cannot load {entry.name}: {str(error).rstrip('.')}. Mend its entry, point "
                "jaxaht.root or jaxaht.remap at it, or leave its teammate out of `teammates`."
            ) from error

    def _tasks(self, location: str, key: str) -> dict[object, object] | None:
        if not (path := fetch(location)).is_file():
            raise InputError(f"There is no file {location}. Check the jaxaht paths.")
        with path.open("rb") as file:
            document = parse_yaml(file.read(MAX_BYTES + 1), location, MAX_BYTES)
        if not (isinstance(document, dict) and key in document):
            return None
        if not isinstance(tasks := document[key] or {}, dict):
            raise InputError(f"{location}: `{key}` must map each task to its entries.")
        return tasks

    def _of_task(self, location: str, tasks: Mapping[object, object]) -> dict[str, object] | None:
        wanted = _OLDER_NAMES.get(self.settings.task, self.settings.task)
        spellings = (t for t in tasks if _OLDER_NAMES.get(str(t), t) == wanted)
        for task in (self.settings.task, *spellings):
            if task in tasks:
                entries = tasks[task] or {}
                if isinstance(entries, dict) and all(
                    isinstance(e, dict | None) for e in entries.values()
                ):
                    # Hydra removes an entry by setting it to null.
                    return {str(name): fields for name, fields in entries.items() if fields}
                raise InputError(f"{location}: {task} must map each name to its settings.")
        return None

    def _expanded(self, location: str, entries: Fields) -> dict[str, Entry]:
        """An entry with several indices gives one for each. With one it keeps its name."""
        found = {}
        for key, fields in entries.items():
            indices = _listed_indices(key, fields) or every_index(fields, self.settings)
            for index in indices:
                if (name := _indexed(key, index) if len(indices) > 1 else key) in found:
                    raise InputError(f"{location} gives two policies the name {name!r}.")
                found[name] = Entry(name, fields, index, key)
        return found


def _indexed(key: str, index: tuple[int, ...]) -> str:
    return "_".join([key, *map(str, index)])


def _listed_indices(name: str, fields: Fields) -> list[tuple[int, ...]]:
    listed = fields.get("idx_list") or []
    if isinstance(listed, list):
        indices = [tuple(index) if isinstance(index, list) else (index,) for index in listed]
        if all(type(part) is int for index in indices for part in index):
            return indices
    raise InputError(f"The idx_list of {name} must be a list of integers or of pairs of them.")
