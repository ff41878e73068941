"""Cutting episodes into rows of two chunks, so that any length costs the same for each step."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, Num

from bte.encoder.sequences import Sequences, places_within

NO_CHUNK = -1


class Rows(NamedTuple):
    obs: Num[np.ndarray, "rows time obs"]
    first: Num[np.ndarray, "rows 2 obs"]
    """The first frame of each chunk's episode."""
    following: Num[np.ndarray, "rows time obs"]
    """Each step's next frame. It has no columns where nothing reads it."""
    actions: Num[np.ndarray, "rows time actions"]
    times: Int[np.ndarray, "rows time"]
    real: Bool[np.ndarray, "rows time"]
    fresh: Bool[np.ndarray, "rows time"]
    """The step before it in the row is not the one before it in its episode."""
    followed: Bool[np.ndarray, "rows time"]
    late: Bool[np.ndarray, "rows time"]
    """In the second of the row's two parts. A short episode is parted in its middle."""
    labels: Int[np.ndarray, "rows"]


class Chunks(NamedTuple):
    """Which chunk of which episode stands in each half of each row."""

    episodes: Int[np.ndarray, "rows 2"]
    places: Int[np.ndarray, "rows 2"]

    def cut(self, source: Sequences, chunk: int, with_following: bool) -> Rows:
        count, lengths = len(self.episodes), source.lengths[self.episodes][..., None]
        steps = self.places[..., None] * chunk + np.arange(chunk)
        real = ((steps >= 0) & (steps < lengths)).reshape(count, -1)
        starts = source.starts[self.episodes]
        at = (starts[..., None] + steps.clip(0, lengths - 1)).reshape(count, -1)
        after = np.minimum(at + 1, len(source.times) - 1)
        times = source.times[at].astype(np.int32)
        fresh = (np.diff(times, prepend=-2) != 1) | (np.diff(at, prepend=-2) != 1)
        obs = np.take(source.frames, at, axis=0)
        return Rows(
            obs=obs,
            first=np.take(source.frames, starts, axis=0),
            following=np.take(source.frames, after, axis=0) if with_following else obs[..., :0],
            actions=np.take(source.actions, at, axis=0),
            times=times,
            real=real,
            fresh=fresh,
            followed=real & (source.times[after] == times + 1),
            late=np.arange(2 * chunk) >= np.minimum(chunk, (lengths[:, 0] + 1) // 2),
            labels=source.labels[self.episodes[:, 0]],
        )


def drawn(
    lengths: Int[np.ndarray, "episodes"],
    episodes: Int[np.ndarray, "rows"],
    chunk: int,
    opening_share: float,
    rng: np.random.Generator,
) -> Chunks:
    """For each row, the episode's first two chunks or any two."""
    counts = np.maximum(-(-lengths[episodes] // chunk), 2)
    one, other = rng.integers(counts), rng.integers(counts - 1)
    places = np.sort(np.stack([one, other + (other >= one)], axis=1), axis=1)
    places[rng.random(len(episodes)) < opening_share] = 0, 1
    return Chunks(np.stack([episodes] * 2, axis=1), places)


def covering(lengths: Int[np.ndarray, "episodes"], chunk: int, multiple: int) -> Chunks:
    """Every step once, in a multiple of so many rows.

    An episode's odd chunk shares a row with another's. The memory starts afresh there, so what is
    computed for an episode does not depend on the episodes around it.
    """
    counts = -(-lengths // chunk)
    episodes, places = np.repeat(np.arange(len(lengths)), counts), places_within(counts)
    order = np.argsort((places % 2 == 0) & (places == counts[episodes] - 1), kind="stable")
    filling = (0, -len(order) % (2 * multiple))
    return Chunks(
        np.pad(episodes[order], filling).reshape(-1, 2),
        np.pad(places[order], filling, constant_values=NO_CHUNK).reshape(-1, 2),
    )
