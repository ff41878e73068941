"""Choosing the teammates that best stand for the roster."""

from bte_schemas.errors import InputError
from bte_schemas.record import UNLABELLED
from bte_storage import Lake
from bte_storage.lake import Where


def select(study: str, k: int, *, lake: Where = None) -> dict[str, object]:
    """The row of `coverage` for k."""
    views = Lake.of(lake).views(study)
    if views.record.config.names == [UNLABELLED]:
        raise InputError(f"Study {study!r} has no teammates to choose from. Query its `clusters`.")
    coverage = views.frame("coverage").collect()
    if coverage.is_empty():
        raise InputError(
            f"Study {study!r} has nothing to select by: its encoder tells the teammates apart no "
            "better than chance, so the distances between them are noise."
        )
    if not 1 <= k <= len(coverage):
        count = len(views.record.config.names)
        limit = f", and of so many at most {len(coverage)} can be chosen" * (len(coverage) < count)
        raise InputError(
            f"-k is {k}, but study {study!r} has {count} teammates to choose from{limit}."
        )
    return coverage.row(k - 1, named=True)
