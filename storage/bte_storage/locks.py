"""One writer a study: a file lock on a disk, and a lease in an object store."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import filelock

from bte_schemas.errors import InputError
from bte_storage.folder import Folder

LOCK = ".lock"
BEAT_SECONDS = 2.0
BEATS_TO_EXPIRE = 10

Confirm = Callable[[], None]
"""Raises unless the study is still held."""


@contextmanager
def held(folder: Folder, name: str) -> Iterator[Confirm]:
    busy = InputError(f"Another run is writing study {name!r}. Wait for it, or use another --name.")
    if not folder.local:
        with _lease(folder / LOCK, busy) as confirm:
            yield confirm
        return
    try:
        lock = filelock.FileLock(folder.path(LOCK)).acquire(blocking=False)
    except filelock.Timeout:
        raise busy from None
    with lock:
        yield lambda: None


@contextmanager
def _lease(claims: Folder, busy: InputError) -> Iterator[Confirm]:
    """The highest numbered claim holds the study, for as long as its owner keeps rewriting it.

    Expiry is judged by watching, so no two clocks need agree. Of several runs that find a claim
    dead, only one can create the next number.
    """
    earlier = claims.files()
    if earlier and _is_alive(claims, earlier[-1]):
        raise busy
    mine = f"{int(earlier[-1]) + 1 if earlier else 0:09}"
    if not claims.create(mine, uuid.uuid4().bytes):
        raise busy
    over, lost = threading.Event(), threading.Event()

    def confirm() -> None:
        if lost.is_set() or claims.files()[-1:] != [mine]:
            lost.set()
            raise busy

    def beat() -> None:
        while not over.wait(BEAT_SECONDS):
            with suppress(OSError, InputError):
                confirm()
                claims.publish(mine, uuid.uuid4().bytes)

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        confirm()
        for dead in earlier:
            claims.remove(dead)
        yield confirm
    finally:
        over.set()
        heart.join()
        with suppress(OSError):
            claims.remove(mine)


def _is_alive(claims: Folder, claim: str) -> bool:
    with suppress(FileNotFoundError):
        first = claims.read(claim)
        for _ in range(BEATS_TO_EXPIRE):
            time.sleep(BEAT_SECONDS)
            if claims.read(claim) != first:
                return True
    # A claim also goes when another run takes over, whose own then stands in its place.
    return any(other > claim for other in claims.files())
