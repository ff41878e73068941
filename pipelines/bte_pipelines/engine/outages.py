"""Riding out an object store that stops answering for a while."""

import time
from collections.abc import Callable
from typing import TypeVar

import polars as pl

from bte_pipelines.progress import say
from bte_storage import Study

T = TypeVar("T")

PATIENCE_SECONDS = 600
_ATTEMPTS = 4
_PAUSE_SECONDS = 2


def retry_during_outage(study: Study, work: Callable[[], T]) -> T:
    """Every stage resumes, so the remedy for any failed read or write is to run it again."""
    for _ in range(0 if study.folder.local else _ATTEMPTS - 1):
        try:
            return work()
        except PermissionError:
            raise
        except (OSError, pl.exceptions.ComputeError) as error:
            say("note", f"{error} Waiting up to {PATIENCE_SECONDS // 60} minutes for the lake.")
            _await(study)
    return work()


def _await(study: Study) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        time.sleep(_PAUSE_SECONDS)
        try:
            study.folder.children()
            return
        except OSError:
            if time.monotonic() > deadline:
                raise
