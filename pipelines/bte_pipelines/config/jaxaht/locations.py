"""From a path in JaxAHT's YAMLs to a place on this machine."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from bte_schemas.config import JaxAht
from bte_schemas.errors import InputError

_HUB = re.compile(r"hf://(datasets/)?([^/@]+/[^/@]+)(?:@([^/]+))?/?(.*)")


def locate(path: str, settings: JaxAht) -> str:
    """Replace the longest remapped prefix, and put what is still relative under the root."""
    for old in sorted(settings.remap, key=len, reverse=True):
        if f"{path}/".startswith(f"{old.rstrip('/')}/"):
            path = settings.remap[old].rstrip("/") + path[len(old.rstrip("/")) :]
            break
    if path.startswith(("hf://", "~")) or Path(path).is_absolute():
        return path
    return posixpath.join(settings.root, path)


def fetch(location: str, leaving_out: Sequence[str] = ()) -> Path:
    """A local path as it is; an `hf://` file or folder by way of huggingface_hub's cache."""
    if not location.startswith("hf://"):
        return Path(location).expanduser()
    if not (match := _HUB.fullmatch(location.rstrip("/"))):
        raise InputError(f"{location} is not of the form hf://datasets/OWNER/REPOSITORY/PATH.")
    import huggingface_hub

    dataset, repository, revision, inside = match.groups()
    try:
        snapshot = huggingface_hub.snapshot_download(
            repository,
            repo_type="dataset" if dataset else "model",
            revision=revision,
            allow_patterns=[inside, f"{inside}/*"] if inside else None,
            ignore_patterns=list(leaving_out) or None,
        )
    except Exception as error:
        raise InputError(
            f"Cannot download {location}: {str(error).strip().splitlines()[0]}"
        ) from error
    return Path(str(snapshot), inside)
