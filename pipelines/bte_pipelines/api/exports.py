"""Writing a study's episodes in another format."""

import os
import pkgutil
import tempfile
from pathlib import Path

from bte_pipelines.api.answers import open_inputs
from bte_pipelines.engine.missing import require_whole
from bte_pipelines.executors.gpus import driver_on_cpu
from bte_pipelines.registry import EXPORTERS
from bte_pipelines.sources.importers.options import one_of
from bte_schemas.errors import InputError
from bte_storage import Lake
from bte_storage.lake import Where


@driver_on_cpu()
def export(
    study: str, folder: str | os.PathLike[str], *, to: str, lake: Where = None
) -> list[Path]:
    """Do what `bte export` does, and return what it made in the folder."""
    exporter = pkgutil.resolve_name(EXPORTERS[one_of("--to", to, EXPORTERS)])
    if "://" in os.fspath(folder):
        raise InputError(f"An export uploads nothing. Give a local folder, and not {folder}.")
    found, target = Lake.of(lake).study(study), Path(folder).expanduser()
    if target.resolve().is_relative_to(Path(found.folder.url()).resolve().parent):
        raise InputError(f"{target} is inside the lake. Export to a folder outside it.")
    inputs = open_inputs(found)
    made = [target / entry for entry in exporter.entries(inputs)]
    _require_free(made)
    require_whole(found, inputs)
    try:
        target.mkdir(parents=True, exist_ok=True)
        # Out of sight until it is whole, and on the same disk, so that it can be renamed.
        with tempfile.TemporaryDirectory(prefix=".bte-export-", dir=target) as scratch:
            exporter.write(inputs, Path(scratch))
            _require_free(made)
            for path in made:
                Path(scratch, path.name).rename(path)
    except OSError as error:
        raise InputError(f"Cannot write to {target}: {error.strerror or error}.") from error
    return made


def _require_free(paths: list[Path]) -> None:
    for path in filter(os.path.lexists, paths):
        raise InputError(f"{path} exists, and an export overwrites nothing. Choose another folder.")
