"""Where all randomness comes from: the study's seed and names, never an order or a position."""

import hashlib
import json
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, UInt32

RANDOM_SCHEME = 1
"""Raised whenever the same seed, pair, split and index would give another episode."""

RawKey = UInt32[Array | np.ndarray, "2"]
Counter = TypeVar("Counter", Array, np.ndarray)


def stream(seed: int, *names: str) -> UInt32[np.ndarray, "2"]:
    """A raw key for one purpose, unrelated to that of any other list of names."""
    digest = hashlib.sha256(json.dumps([seed, *names]).encode()).digest()
    return np.frombuffer(digest[:8], "<u4")


def as_key(raw: RawKey) -> PRNGKeyArray:
    return jax.random.wrap_key_data(jnp.asarray(raw), impl="threefry2x32")


def derive(raw: RawKey, number: Array | int) -> UInt32[Array, "2"]:
    return jax.random.key_data(jax.random.fold_in(as_key(raw), number))


def random_bits(raw: RawKey, counter: Counter) -> Counter:
    """Draw number `counter` of a key's stream: two keyed rounds of MurmurHash3's finaliser.

    JAX's own generator is a loop of kernels on a CPU, which took a fifth of each rollout step.
    """
    bits: Any = counter.astype(jnp.uint32) * np.uint32(0x9E3779B9)
    for word in raw:
        bits += word
        bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
        bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
        bits ^= bits >> 16
    return bits
