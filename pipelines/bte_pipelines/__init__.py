"""The stages, on Ray, and the `bte` command."""

from typing import TYPE_CHECKING, Any

from bte_schemas.errors import InputError

if TYPE_CHECKING:
    from bte_pipelines.runner import Outcome, run

__all__ = ["InputError", "Outcome", "run"]


def __getattr__(name: str) -> Any:
    # On demand, so that `bte --help` and `bte sql` do not import JAX.
    if name in __all__:
        from bte_pipelines import runner

        return getattr(runner, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
