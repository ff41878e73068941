"""Work in a thread that Ctrl-C need not wait for."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")


def in_background(work: Callable[[], T]) -> Future[T]:
    outcome: Future[T] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    return outcome


def wait_for(outcome: Future[T]) -> Future[T]:
    """In short turns, as polars' signal handler makes a wait without a limit deaf to Ctrl-C."""
    while not outcome.done():
        wait([outcome], timeout=0.2)
    return outcome
