"""The stages, on Ray, and the `bte` command."""

import pkgutil
from typing import TYPE_CHECKING

from bte_pipelines.registry import IMPORTERS
from bte_schemas.errors import InputError

if TYPE_CHECKING:
    from bte_pipelines.api.comparisons import compare, remove_comparison
    from bte_pipelines.api.evaluations import evaluate, remove_ego
    from bte_pipelines.api.explanations import explain, remove_explanation
    from bte_pipelines.api.exports import export
    from bte_pipelines.api.pipeline import Outcome, run
    from bte_pipelines.api.placements import place
    from bte_pipelines.api.replays import replay
    from bte_pipelines.api.selection import select
    from bte_pipelines.api.studies import OpenStudy, open_study
    from bte_pipelines.sources.importers.episodes import import_episodes
    from bte_pipelines.sources.importers.jaxaht import import_jaxaht
    from bte_pipelines.sources.importers.lerobot import import_lerobot
    from bte_pipelines.sources.importers.minari import import_minari
    from bte_pipelines.sources.importers.overcooked import import_overcooked
    from bte_pipelines.sources.importers.rplh import import_rplh
    from bte_pipelines.sources.importers.steps import import_steps

__all__ = [
    "InputError",
    "OpenStudy",
    "Outcome",
    "compare",
    "evaluate",
    "explain",
    "export",
    "import_episodes",
    "import_jaxaht",
    "import_lerobot",
    "import_minari",
    "import_overcooked",
    "import_rplh",
    "import_steps",
    "open_study",
    "place",
    "remove_comparison",
    "remove_ego",
    "remove_explanation",
    "replay",
    "run",
    "select",
]

_HOMES = {
    **dict.fromkeys(["Outcome", "run"], "pipeline"),
    **dict.fromkeys(["compare", "remove_comparison"], "comparisons"),
    **dict.fromkeys(["evaluate", "remove_ego"], "evaluations"),
    **dict.fromkeys(["explain", "remove_explanation"], "explanations"),
    **dict.fromkeys(["OpenStudy", "open_study"], "studies"),
    "place": "placements",
    "select": "selection",
    "replay": "replays",
    "export": "exports",
}


def __getattr__(name: str) -> object:
    # On demand, so that `bte --help` and `bte sql` do not import JAX.
    from bte_pipelines.arguments import checked

    if name in _HOMES:
        found = pkgutil.resolve_name(f"{__name__}.api.{_HOMES[name]}:{name}")
        return found if isinstance(found, type) else checked(found)
    if name.startswith("import_") and (importer := IMPORTERS.get(name.removeprefix("import_"))):
        return checked(pkgutil.resolve_name(importer))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
