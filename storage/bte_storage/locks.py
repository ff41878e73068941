"""One writer a study: a file lock where the file system has them, and a lease elsewhere."""

import errno
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import filelock

from bte_schemas.errors import InputError
from bte_storage.folder import Folder

LOCK = ".lock"
LEASE = ".lease"
BEAT_SECONDS = 2.0
BEATS_TO_EXPIRE = 10
_RELEASED = b"released"

Confirm = Callable[[], None]
"""Raises unless the study is still held."""


_held: dict[str, Confirm] = {}
"""The leases that this process holds, by the study's URL."""


@contextmanager
def locked(folder: Folder, name: str) -> Iterator[Confirm]:
    busy = InputError(f"Another run is writing study {name!r}. Wait for it, or use another --name.")
    if folder.local and (lock := _file_lock(folder, busy)):
        with lock:
            yield lambda: None
        return
    with _lease(folder / LEASE, busy) as confirm:
        _held[folder.url()] = confirm
        try:
            yield confirm
        finally:
            _held.pop(folder.url(), None)


def confirm_lease(folder: Folder) -> None:
    """Refuse if this process stalled for so long that another run took the study over."""
    for study, confirm in list(_held.items()):
        if f"{folder.url()}/".startswith(f"{study}/"):
            confirm()


def _file_lock(folder: Folder, busy: InputError) -> filelock.AcquireReturnProxy | None:
    """The disk's own lock, or None where there is no `flock`, as often on Lustre."""
    try:
        return filelock.FileLock(folder.path(LOCK), fallback_to_soft=False).acquire(blocking=False)
    except filelock.Timeout:
        raise busy from None
    except OSError as error:
        if error.errno in (errno.ENOSYS, errno.ENOTSUP, errno.ENOLCK):
            return None
        raise


@contextmanager
def _lease(claims: Folder, busy: InputError) -> Iterator[Confirm]:
    """The highest numbered claim holds the study, for as long as its owner keeps rewriting it.

    Expiry is judged by watching, so no two clocks need agree. Of several runs that find a claim
    dead, only one can create the next number. The highest claim is never deleted, because a number
    that came round again could have two owners.
    """
    earlier = _numbers(claims)
    if earlier and _is_alive(claims, earlier[-1]):
        raise busy
    mine = f"{int(earlier[-1]) + 1 if earlier else 0:09}"
    if not claims.create(mine, uuid.uuid4().bytes):
        raise busy
    over = threading.Event()

    def confirm() -> None:
        if _numbers(claims)[-1:] != [mine]:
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
            claims.publish(mine, _RELEASED)


def _numbers(claims: Folder) -> list[str]:
    return [name for name in claims.files() if name.isdecimal()]


def _is_alive(claims: Folder, claim: str) -> bool:
    try:
        latest = first = claims.read(claim)
        for _ in range(BEATS_TO_EXPIRE):
            if latest != first or latest == _RELEASED:
                break
            time.sleep(BEAT_SECONDS)
            latest = claims.read(claim)
    except FileNotFoundError:  # Only a run that has taken over deletes a claim.
        return True
    return latest not in (first, _RELEASED)
