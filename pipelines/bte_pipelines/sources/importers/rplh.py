"""RPLH's logs, one run or a tree of conditions and trials, as a study."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from bte.boxnet import world
from bte.boxnet.trial import Trial, diagonal
from bte.seeding import RANDOM_SCHEME
from bte_pipelines.engine.plan import keyed
from bte_pipelines.engine.writer import write_study
from bte_pipelines.progress import say
from bte_pipelines.sources.importers.archives import read_files, stem
from bte_pipelines.sources.importers.rplh_logs import is_log, read_run
from bte_pipelines.sources.trials.tables import layout, trials_table
from bte_schemas.config import BOXNET, MAX_TEAMMATES, BoxNet, EpisodeCounts, PipelineConfig
from bte_schemas.errors import InputError
from bte_schemas.names import check_teammate_name
from bte_schemas.record import Imported, ImportedClass, StudyRecord
from bte_schemas.tables import METRICS, TRIAL_FACTORS, TRIAL_METRICS, TRIALS, Row
from bte_storage import Lake, Shard

_TRIAL = re.compile(r"trial[_ -]?(\d{1,9})", re.IGNORECASE)
_BELOW_TRIAL = re.compile(r"env_pg_state_\d+_\d+", re.IGNORECASE)
_WORDS = {
    "system": r"(?<![a-z])(agent|standard|vanilla|decentrali[sz]ed)(?![a-z])",
    "spies": r"(?<![a-z])((?:no[_ -]?)?sp(?:y|ies))(?![a-z])",
    "max_boxes": r"(?<!\d)(\d{1,2})[_ -]?up(?![a-z])",
}
_NUMBERS = ("seed", "max_boxes")
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}
_RESERVED = {*TRIALS.names, *METRICS.names, *TRIAL_METRICS} - {*TRIAL_FACTORS}


def import_rplh(
    source: str | os.PathLike[str],
    *,
    name: str,
    lake: Lake | str | os.PathLike[str] | None = None,
    factors: Mapping[str, object] | None = None,
    spies: Sequence[str] = (),
    replace: bool = False,
) -> None:
    """`factors` hold for every run, over what folder names say. `spies` are cells, as "0.5,0.5"."""
    study, root = Lake.of(lake).vacant(name, replace), Path(source).expanduser().absolute()
    given = dict(_factor(key, str(value)) for key, value in (factors or {}).items())
    runs: dict[PurePosixPath, dict[PurePosixPath, bytes]] = defaultdict(dict)
    for path, data in read_files(root, is_log).items():
        runs[path.parent.parent][path.relative_to(path.parent.parent)] = data
    if not runs:
        raise InputError(f"{root} holds no RPLH run: no pg_state/pg_state0.json anywhere in it.")
    trials = {place: read_run(root / place, files) for place, files in sorted(runs.items())}
    shape = next(iter(trials.values())).boards[0].shape
    conditions: dict[str, list[tuple[Trial, Row]]] = defaultdict(list)
    described = _describe(root, list(trials))
    columns = dict.fromkeys(key for found in [*described, given] for key in found)
    for (place, trial), found in zip(trials.items(), described, strict=True):
        if trial.boards[0].shape != shape:
            raise InputError(f"{root / place} has a grid of another size. Import each size apart.")
        found = columns | {"agents": "imported"} | found | given
        trial.spies = _spies(trial, found.get("spies"), spies)
        conditions[found["condition"]].append((trial, found))
    if len(conditions) > MAX_TEAMMATES:
        raise InputError(f"{root} has over {MAX_TEAMMATES} conditions. Name runs trial_<seed>.")
    shards = [Shard(name, "", "test", 0, len(rows)) for name, rows in conditions.items()]
    by_seed = (
        sorted(rows, key=lambda row: row[1].get("seed") or 0) for rows in conditions.values()
    )
    batches = (
        (shard, trials_table(shard, rows)) for shard, rows in zip(shards, by_seed, strict=True)
    )
    write_study(study, keyed(study, _record(root, conditions, shape)), batches, replace)
    if not spies and any(trial.spies for trial in trials.values()):
        say("note", "The logs do not name the spies. Taking RPLH's, on the diagonal; see --spy.")


def _describe(root: Path, places: Sequence[PurePosixPath]) -> list[Row]:
    """Each run's factors, from the folders that lead to it."""
    # A source inside a trial's folder starts at the condition's, which is the one above that.
    inside = [at for at, part in enumerate(root.parts) if _TRIAL.fullmatch(stem(part))]
    start = max(inside[-1] - 1, 1) if inside and len(root.parts) - inside[-1] <= 4 else -1
    paths = [_split([*map(stem, root.parts[start:]), *place.parts]) for place in places]
    common = set.intersection(*({*named, *model} for named, _, model in paths))
    described = []
    for named, seed, model in paths:
        found = dict(factor for part in named for factor in _factors_in(part))
        telling = "/".join(part for part in [*named, *model] if part not in common)
        condition = telling or found.get("condition") or (named[-1] if named else "run")
        described.append({"seed": seed, **found} | dict([_factor("condition", str(condition))]))
    return described


def _split(parts: Sequence[str]) -> tuple[list[str], int | None, Sequence[str]]:
    """The folders that the user named, the seed, and RPLH's folder for history mode and model."""
    end = next((at for at, part in enumerate(parts) if _BELOW_TRIAL.fullmatch(part)), len(parts))
    seeds = [int(match[1]) for match in map(_TRIAL.fullmatch, parts) if match]
    named = [part for part in parts[:end] if not _TRIAL.fullmatch(part)]
    return named, seeds[-1] if seeds else None, parts[end + 2 :]


def _factors_in(folder: str) -> Iterator[tuple[str, str | int]]:
    if "=" in folder:
        yield from (_factor(*pair.split("=", 1)) for pair in folder.split(",") if "=" in pair)
        return
    for key, pattern in _WORDS.items():
        for word in re.findall(pattern, folder.lower()):
            yield _factor(key, str(not word.startswith("no")) if key == "spies" else word)


def _factor(key: str, value: str) -> tuple[str, str | int]:
    key, value = key.strip().lower(), value.strip()
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", key) or key in _RESERVED:
        raise InputError(f"{key[:60]!r} cannot name a factor. Use another word of letters and _.")
    try:
        if key == "spies":
            return key, _TRUTH[value.lower()]
        if key in _NUMBERS:
            return key, range(10**9).index(int(value))
        return key, check_teammate_name(value)
    except (KeyError, ValueError) as error:
        rule = {"spies": "write true or false"} | dict.fromkeys(_NUMBERS, "write a number")
        raise InputError(f"The factor {key} is {value[:120]!r}: {rule.get(key, error)}.") from None


def _spies(trial: Trial, has_spies: bool | None, named: Sequence[str]) -> list[str]:
    agents = []
    for text in named:
        cell = world.agent_cell(
            text if text.startswith("Agent") else f"Agent[{text.replace('_', ',')}]"
        )
        if cell is None or cell not in world.cells(trial.boards[0]):
            raise InputError(
                f"--spy {text[:40]} is no cell of the grid. Write its centre, as 0.5,1.5."
            )
        agents.append(world.agent_name(cell))
    if has_spies is None:
        has_spies = bool(agents) or trial.keeps_suspicions
    return (agents or diagonal(trial.boards[0])) if has_spies else []


def _record(
    root: Path, conditions: Mapping[str, Sequence[tuple[Trial, Row]]], shape: Sequence[int]
) -> StudyRecord:
    counts = {name: len(rows) for name, rows in sorted(conditions.items())}
    return StudyRecord(
        game_version=world.VERSION,
        random_scheme=RANDOM_SCHEME,
        obs=layout((shape[0], shape[1])),
        config=PipelineConfig(
            game=BOXNET,
            boxnet=BoxNet(conditions=list(counts)),
            episodes=EpisodeCounts(test=max(counts.values())),
        ),
        imported=Imported(
            source=str(root),
            classes=[
                ImportedClass(teammate=name, partner="", counts={"train": 0, "val": 0, "test": n})
                for name, n in counts.items()
            ],
            longest=max(len(trial.plans) for rows in conditions.values() for trial, _ in rows),
            constants={},
            classifier=None,
        ),
    )
