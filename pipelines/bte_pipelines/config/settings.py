"""From a PIPELINE argument and `--set` values to checked settings."""

import os
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from bte_pipelines.config.entries import prepared, prepared_egos, reference_to
from bte_pipelines.config.relocation import relocated
from bte_pipelines.config.yaml_input import MAX_BYTES, parse_yaml
from bte_schemas.config import JaxAht, Learn, PipelineConfig, Section, Teammate, TrainingRun
from bte_schemas.errors import InputError, suggest
from bte_storage import Lake, Study

_PRESETS = files(__package__) / "presets"

_SECTIONS = {
    name: list(kind.model_fields)
    for name, field in PipelineConfig.model_fields.items()
    for kind in (field.annotation, *get_args(field.annotation))
    if name not in ("teammates", "partners")
    and isinstance(kind, type)
    and issubclass(kind, Section)
}
KEYS = [
    *(name for name in PipelineConfig.model_fields if name not in _SECTIONS),
    *(f"{section}.{key}" for section, keys in _SECTIONS.items() for key in keys),
]


_PATHS = ["code", "jaxaht.settings", "jaxaht.best_responses", "jaxaht.root"]

Pipeline = str | os.PathLike[str] | Mapping[str, object]
Model = TypeVar("Model", bound=Section)


class _OnlyJaxAht(Section):
    jaxaht: JaxAht


@dataclass(frozen=True)
class Request:
    config: PipelineConfig
    default_name: str
    origin: Study | None
    """The study that the settings came from, if they came from one."""

    @property
    def imported(self) -> bool:
        return bool(self.origin and self.origin.record().imported)


def presets() -> list[str]:
    return sorted(preset.name.removesuffix(".yaml") for preset in _PRESETS.iterdir())


def parse_assignments(assignments: Iterable[str], option: str = "--set") -> dict[str, object]:
    overrides: dict[str, object] = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(
                f"{option} {key} has no value. Write KEY=VALUE, as in episodes.train=100."
            )
        if key in overrides:
            raise InputError(f"{option} {key} is given twice. Keep one.")
        overrides[key] = parse_yaml(value, f"{option} {key}")
    return overrides


def load(
    pipeline: Pipeline,
    overrides: Mapping[str, object],
    lake: Lake,
    study: str | None = None,
) -> Request:
    """`study` is the name that the run was given, if any."""
    if not isinstance(pipeline, str | os.PathLike | Mapping):
        raise InputError(
            f"The pipeline is {type(pipeline).__name__}. Give a name, a path or a dict."
        )
    name = "study" if isinstance(pipeline, Mapping) else os.fspath(pipeline)
    origin, folder = None, Path.cwd()
    document: object
    path, source, known = Path(name).expanduser(), name, {}
    # No preset or file could be run into an import, so its name can only mean itself.
    imported = study in (None, name) and lake.holds_import(name)
    if isinstance(pipeline, Mapping):
        document, source = pipeline, "The pipeline"
    elif name in presets() and not imported:
        document = parse_yaml((_PRESETS / f"{name}.yaml").read_bytes(), name)
    elif path.exists() and not (path.is_dir() or imported):
        with path.open("rb") as file:
            document = parse_yaml(file.read(MAX_BYTES + 1), name)
        name, folder = path.stem, path.absolute().parent
    elif name in lake.studies():
        record = relocated(origin := lake.study(name))
        document = record.config.model_dump()
        known = {key: entry.model_dump() for key, entry in record.entries.items()}
    elif path.suffix.lower() in (".yaml", ".yml"):
        raise InputError(f"There is no file {name}. Check the path.")
    else:
        hint = suggest(name, [*presets(), *lake.studies()])
        raise InputError(f"{name!r} is not a file, a preset or a study in {lake.url}. {hint}")
    given, changed = _by_key(document, source), _by_key(overrides, "--set")
    given = _anchored({"code": "."} | given, folder, study or name)
    values = given | _with_known_entries(
        _anchored(changed, Path.cwd(), study or name), given, known
    )
    retrain = any(key.startswith("train.") for key in changed) and "train.recipe" not in changed
    if retrain and values.get("train.recipe") == "imported":
        values["train.recipe"] = "fast"
    if any(key.startswith("jaxaht.") for key in values):
        values = _with_jaxaht({"jaxaht.root": str(folder)} | values)
    return Request(_validate(PipelineConfig, values), name, origin)


def with_keys(config: PipelineConfig, values: Mapping[str, object]) -> PipelineConfig:
    """The settings with some dotted keys changed, and checked as a file's are."""
    return _validate(PipelineConfig, _by_key(config.model_dump(), "") | dict(values))


def changes(before: PipelineConfig, after: PipelineConfig) -> str:
    old, new = (
        _by_key(config.model_dump(exclude={"code"}), "") | {"teammates": config.names}
        for config in (before, after)
    )

    def shown(value: object) -> object:
        return len(value) if isinstance(value, list) else "unset" if value is None else value

    differing = [key for key in KEYS if old.get(key) != new.get(key) and key != "egos"]
    return ", ".join(
        f"{key} from {shown(old.get(key))} to {shown(new.get(key))}" for key in differing
    )


def _with_known_entries(
    changed: dict[str, object], given: Mapping[str, object], earlier: Mapping[str, object]
) -> dict[str, object]:
    """In `--set teammates`, a bare name means the entry that the file or the study has for it."""
    for role in ("teammates", "partners"):
        before, after = given.get(role), changed.get(role)
        if isinstance(before, list) and isinstance(after, list):
            known: dict[str, object] = {
                str(e.get("name")): e for e in before if isinstance(e, dict)
            }
            known = {**earlier, **known} if role == "teammates" else known
            changed = changed | {
                role: [known.get(e, e) if isinstance(e, str) else e for e in after]
            }
    return changed


def _with_jaxaht(values: dict[str, object]) -> dict[str, object]:
    """The settings with the game that JaxAHT's task names, and the teammates of its file."""
    from bte.games.registry import GAMES
    from bte_pipelines.config.jaxaht.heldout import HeldOut, game_of

    section = {key: value for key, value in values.items() if key.startswith("jaxaht.")}
    settings = _validate(_OnlyJaxAht, section).jaxaht
    if values.get("game", game := game_of(settings.task)) != game:
        raise InputError(f"jaxaht.task is played on {game}. Remove the `game` key.")
    if "teammates" not in values:
        values = values | {"teammates": list(HeldOut(settings).playable(GAMES[game]))}
    return values | {"game": game}


def _by_key(document: object, source: str) -> dict[str, object]:
    """Values by dotted key, whether the document nests its keys or dots them."""
    if not isinstance(document, Mapping):
        raise InputError(f"{source} holds no keys. It needs at least `teammates: [...]`.")

    def entries() -> Iterator[tuple[str, object]]:
        for key, value in document.items():
            if key not in _SECTIONS:
                yield str(key), value
            elif isinstance(value, Mapping | None):
                yield from ((f"{key}.{inner}", item) for inner, item in (value or {}).items())
            else:
                raise InputError(f"{source}: {key} takes the keys {', '.join(_SECTIONS[key])}.")

    values: dict[str, object] = {}
    for key, value in entries():
        if key not in KEYS:
            meant = [known for known in KEYS if known.endswith(f".{key.lower()}")]
            hint = f"Did you mean {meant[0]!r}?" if meant else suggest(key, [*KEYS, *_SECTIONS])
            hint = "A key goes in $OPENAI_API_KEY." if key.lower().endswith("api_key") else hint
            raise InputError(f"{source}: unknown key {key[:100]!r}. {hint}")
        if key in values:
            raise InputError(f"{source}: {key} is given twice. Keep one.")
        values[key] = value
    return values


def _validate(model: type[Model], values: Mapping[str, object]) -> Model:
    nested: dict[str, Any] = {}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return model.model_validate(nested)
    except ValidationError as error:
        raise InputError(_explain(error.errors()[0])) from None


def _explain(error: ErrorDetails) -> str:
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"])[1:]
    match error["type"]:
        case "extra_forbidden":
            entry = Learn if "learn" in error["loc"][:-1] else Teammate
            known = (TrainingRun if error["loc"][0] == "egos" else entry).model_fields
            return f"Unknown key {key!r}. {suggest(str(error['loc'][-1]), known)}"
        case "missing":
            page = "boxnet" if key.startswith(("llm", "boxnet")) else "pipeline"
            return f"{key} is missing. Add it; docs/{page}.md describes the keys."
        case "value_error":
            return f"{key}: {error['ctx']['error']}.".removeprefix(": ")
    rule = (
        error["msg"].replace("Input", "it").replace("List", "it").replace(" after validation", "")
    )
    given = error["input"]
    # Python refuses to write out a number of thousands of digits.
    shown = "huge" if isinstance(given, int) and given.bit_length() > 1000 else reprlib.repr(given)
    return f"{key} is {shown}, but {rule}."


def _anchored(values: dict[str, Any], folder: Path, study: str) -> dict[str, Any]:
    """Make file paths absolute, so that the stored settings work from any folder."""

    def absolute(value: Any) -> Any:
        local = isinstance(value, os.PathLike) or (
            isinstance(value, str) and not value.startswith("hf://")
        )
        return str(folder / Path(value).expanduser()) if local else value

    values = values | {key: absolute(values[key]) for key in _PATHS if key in values}
    if isinstance(model := values.get("similarity.model"), str) and Path(absolute(model)).is_dir():
        values["similarity.model"] = absolute(model)
    for role in ("teammates", "partners"):
        if isinstance(values.get(role), list | tuple):
            values[role] = prepared(values[role], role, folder, study)
    if values.get("egos") is not None:
        values["egos"] = prepared_egos(values["egos"], folder, study)
    if callable(game := values.get("game")) or hasattr(game, "reset") or hasattr(game, "env"):
        values["game"] = reference_to(game, "game", study)
    return values
