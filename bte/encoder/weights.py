"""An encoder's weights as a file."""

from typing import Any

import jax
import numpy as np
import safetensors.numpy

Weights = Any
"""Nested dictionaries of arrays. Gradients change only those under `params`."""


def weights_to_bytes(weights: Weights) -> bytes:
    # safetensors writes an array's memory as it lies, whatever its strides.
    return safetensors.numpy.save(
        {
            jax.tree_util.keystr(path, simple=True, separator="/"): np.array(leaf, order="C")
            for path, leaf in jax.tree.leaves_with_path(weights)
        }
    )


def weights_from_bytes(data: bytes) -> Weights:
    """The weights, nested by hand, as importing flax for it takes each worker a second."""
    weights: Weights = {}
    for name, array in safetensors.numpy.load(data).items():
        *parents, leaf = name.split("/")
        branch = weights
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = array
    return weights
