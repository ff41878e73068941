"""Giving freed memory back to the system."""

import ctypes
import time

RARE_COLLECTIONS = 100_000, 50, 100
"""Imports and tracing make millions of lasting objects, which Python would keep searching."""

_PAUSE_SECONDS = 1
_due = [0.0]


def release_memory() -> None:
    """A compile leaves hundreds of freed megabytes behind, which glibc would keep.

    It is done at most once a second, as what is given back must be faulted in again.
    """
    import pyarrow as pa  # `bte --help` imports this module.

    if time.monotonic() >= _due[0]:
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)
        pa.default_memory_pool().release_unused()
        _due[0] = time.monotonic() + _PAUSE_SECONDS
