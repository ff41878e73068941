"""The stages, on Ray, and the `bte` command."""

import importlib
from typing import TYPE_CHECKING, Any

from bte_schemas.errors import InputError

if TYPE_CHECKING:
    from bte_pipelines.importers.episodes import import_episodes
    from bte_pipelines.importers.jaxaht import import_jaxaht
    from bte_pipelines.runner import Outcome, run

__all__ = ["InputError", "Outcome", "import_episodes", "import_jaxaht", "run"]

_HOMES = {
    "Outcome": "runner",
    "run": "runner",
    "import_episodes": "importers.episodes",
    "import_jaxaht": "importers.jaxaht",
}


def __getattr__(name: str) -> Any:
    # On demand, so that `bte --help` and `bte sql` do not import JAX.
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
