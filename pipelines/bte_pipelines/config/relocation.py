"""A study's stored paths, as they are in a project that was copied or moved."""

import os
from pathlib import Path
from typing import Any

from bte_schemas.config import PipelineConfig, Teammate, is_reference
from bte_schemas.record import StudyRecord
from bte_storage import Study


def modules_named(config: PipelineConfig) -> set[str]:
    """The top-level modules of the user's game and policies."""
    return {s.partition(":")[0].partition(".")[0] for s in config.sources if is_reference(s)}


def home_of(study: Study, config: PipelineConfig) -> str | None:
    """Where the study is. None if its settings name no file, so a copy needs no rewriting."""
    names_files = any(
        Path(s).is_absolute() for s in (*config.sources, config.similarity.model) if s
    )
    return (
        study.home if names_files or config.jaxaht or config.egos or modules_named(config) else None
    )


def relocated(study: Study) -> StudyRecord:
    """The record, with each path where it now lies beside the study, if it exists there."""
    record, here = study.record(), Path(study.home)
    code = Path(record.config.code)
    # Format 2 does not say where it was. By default, a lake is in its project's folder.
    home = Path(record.home or code / here.parent.name / here.name)
    moved = study.folder.local and home.is_absolute() and home != here

    def followed(value: object) -> Any:
        if isinstance(value, dict):
            return {key: item if key == "name" else followed(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(followed, value))
        if not (moved and isinstance(value, str) and Path(value).is_absolute()):
            return value
        beside = os.path.normpath(here / os.path.relpath(value, home))
        return beside if Path(beside).exists() else value

    settings = followed(record.config.model_dump())
    # A lake outside the project does not travel with it, so the present folder tells which copy.
    travels = study.folder.local and (home.is_relative_to(code) or settings["code"] != str(code))
    folders = [settings["code"]] * travels + [str(Path.cwd()), str(code)]
    modules = modules_named(record.config)
    settings["code"] = next((f for f in folders if _holds_any(f, modules)), settings["code"])
    entries = {n: Teammate(**followed(e.model_dump())) for n, e in record.entries.items()}
    config = PipelineConfig.model_validate(settings)
    for run in record.guests:
        run.folder = followed(run.folder)
    return record.model_copy(
        update={"config": config, "entries": entries, "home": home_of(study, config)}
    )


def _holds_any(folder: str, modules: set[str]) -> bool:
    return any(Path(folder, f"{m}.py").is_file() or Path(folder, m).is_dir() for m in modules)
