"""The stages, on Ray, and the `bte` command."""

import importlib
from typing import TYPE_CHECKING, Any

from bte_schemas.errors import InputError

if TYPE_CHECKING:
    from bte_pipelines.api.comparisons import compare, place, remove_comparison, replay, select
    from bte_pipelines.api.pipeline import Outcome, run
    from bte_pipelines.sources.importers.episodes import import_episodes
    from bte_pipelines.sources.importers.jaxaht import import_jaxaht
    from bte_pipelines.sources.importers.rplh import import_rplh

__all__ = [
    "InputError",
    "Outcome",
    "compare",
    "import_episodes",
    "import_jaxaht",
    "import_rplh",
    "place",
    "remove_comparison",
    "replay",
    "run",
    "select",
]

_HOMES = {
    "Outcome": "api.pipeline",
    "run": "api.pipeline",
    "import_episodes": "sources.importers.episodes",
    "import_jaxaht": "sources.importers.jaxaht",
    "import_rplh": "sources.importers.rplh",
    **dict.fromkeys(
        ["compare", "place", "remove_comparison", "replay", "select"], "api.comparisons"
    ),
}


def __getattr__(name: str) -> Any:
    # On demand, so that `bte --help` and `bte sql` do not import JAX.
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
