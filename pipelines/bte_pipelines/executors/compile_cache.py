"""Keeping compiled programs on disk, so that no later process or command compiles them again."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import platformdirs

_MOST_BYTES = 512 << 20


@contextmanager
def cached_compiles() -> Iterator[None]:
    """A cache that the user has set up is left alone.

    Programs are machine code, so they are kept with the user and the machine, and never in a lake.
    """
    import jax
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    folder = platformdirs.user_cache_path("bte") / "compiled" / platform.node()
    wanted = jax.config.values["jax_enable_compilation_cache"]
    if wanted := wanted and not jax.config.values["jax_compilation_cache_dir"]:
        with suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
    if not (wanted and os.access(folder, os.W_OK)):
        yield
        return
    settings = {
        "jax_compilation_cache_dir": str(folder),
        "jax_compilation_cache_max_size": _MOST_BYTES,
        "jax_persistent_cache_min_compile_time_secs": 0.05,
    }

    def apply(values: dict[str, object]) -> None:
        for name, value in values.items():
            jax.config.update(name, value)
        reset_cache()

    before = {name: jax.config.values[name] for name in settings}
    apply(settings)
    try:
        yield
    finally:
        apply(before)
