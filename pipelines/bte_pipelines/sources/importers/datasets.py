"""Finding the datasets that some folders or `hf://` locations are, or hold."""

import os
from collections.abc import Sequence
from pathlib import Path

from bte_pipelines.config.jaxaht.locations import fetch
from bte_pipelines.sources.importers.formats import unknown_format
from bte_schemas.errors import InputError


def find_datasets(
    sources: Sequence[str], sign: str, kind: str, leaving_out: Sequence[str] = ()
) -> dict[str, Path]:
    """Each folder that holds the file `sign`, under the shortest names that tell them apart."""
    found: dict[Path, tuple[str, ...]] = {}
    for source in sources:
        path = fetch(source, leaving_out)
        if not path.exists():
            raise InputError(f"There is no {path}. Check the path.")
        near = [
            folder for folder in [path, *path.absolute().parents][:3] if (folder / sign).is_file()
        ]
        folders = near[:1] or [
            file.parents[sign.count("/")] for file in sorted(path.glob(f"**/{sign}"))
        ]
        if not folders:
            raise unknown_format(path, kind)
        for folder in folders:
            # The hub's cache names a folder by its revision.
            inside = os.path.relpath(folder, path)
            shown = (
                f"{source.removeprefix('hf:/')}/{inside}"
                if source.startswith("hf://")
                else folder.absolute()
            )
            found[folder.resolve()] = Path(os.path.normpath(shown)).parts
    for depth in range(1, max(map(len, found.values()), default=0) + 1):
        named = {"/".join(parts[-depth:]): folder for folder, parts in found.items()}
        if len(named) == len(found):
            return named
    raise InputError("Name at least one dataset.")
