"""Reading orbax checkpoints into plain arrays."""

import logging
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bte_schemas.errors import InputError, suggest


def restore(folder: Path, *keys: str) -> dict[str, dict[str, np.ndarray]]:
    """For each top-level key, its leaves by `/`-joined path. The other keys are not read."""
    import orbax.checkpoint as orbax

    if not folder.is_dir():
        raise InputError(f"there is no checkpoint at {folder}")
    # orbax warns about a harmless field in every checkpoint of JaxAHT's age.
    logging.getLogger("absl").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            reader: Any = orbax.PyTreeCheckpointer()
            tree = reader.metadata(folder.absolute()).item_metadata.tree
            wanted = {key: tree[key] for key in keys if key in tree}
            # As NumPy arrays, or one written on a GPU would ask for that GPU.
            how = jax.tree.map(lambda _: orbax.RestoreArgs(restore_type=np.ndarray), wanted)
            arguments = orbax.args.PyTreeRestore(wanted, restore_args=how, partial_restore=True)
            restored = reader.restore(folder.absolute(), args=arguments) if wanted else {}
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
        raise InputError(f"{folder} cannot be read as an orbax checkpoint ({cause})") from error
    for key in set(keys) - set(tree):
        raise InputError(f"{folder} has no {key!r}. {suggest(key, tree)}".rstrip("."))
    return {
        key: {
            jax.tree_util.keystr(path, simple=True, separator="/"): np.asarray(leaf)
            for path, leaf in jax.tree.leaves_with_path(restored[key])
        }
        for key in keys
    }
