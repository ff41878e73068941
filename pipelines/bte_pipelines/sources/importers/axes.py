"""Which of an array's axes are its episodes, its steps and its agents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bte_pipelines.sources.importers.array_files import MAX_WHOLE_BYTES
from bte_pipelines.sources.importers.nesting import byte_count, first_array
from bte_schemas.errors import InputError

Axes = tuple[str, ...]
OUR_AXES: Axes = ("episodes", "steps", "agents")
_MOST_LIKELY_AGENTS = 8


def parse_axes(given: str | Sequence[str] | None) -> Axes:
    words = given.replace(",", " ").split() if isinstance(given, str) else given or ()
    axes = tuple(f"{str(word).strip().lower().removesuffix('s')}s" for word in words)
    if axes and not ("steps" in axes and len({*axes} & {*OUR_AXES}) == len(axes)):
        raise InputError(
            f"--axes is {given!r}. List the axes before an observation's numbers, in their order: "
            "steps, and any of episodes and agents."
        )
    return axes


def is_one_episode(obs: Any, actions: Any, source: str) -> bool:
    """Of one file among several, in which nothing marks where an episode ends."""
    shape = _shape(obs)
    if len(shape) < 3:
        return len(shape) == 2
    if _shape(actions)[:1] == (shape[0] - 1,):
        return True
    if shape[1] < min(shape[0], _MOST_LIKELY_AGENTS + 1):
        raise _doubt(source, shape, "steps,agents", "episodes,steps")
    return False


def in_our_order(columns: dict[str, Any], axes: Axes, source: str) -> dict[str, Any]:
    """With episodes, then steps, then agents. Unless `axes` says, a doubtful order is refused."""
    shape = _shape(columns["obs"])
    if not axes:
        _refuse_if_agents_may_come_first(shape, _shape(columns.get("actions")), source)
        if len(shape) > 2 and shape[0] != shape[1] and _labels_so_many(columns, shape[1]):
            raise _doubt(source, shape, "steps,episodes", "episodes,steps")
        return columns
    if not hasattr(first_array(columns["obs"]), "shape"):
        axes = ("episodes", *(axis for axis in axes if axis != "episodes"))
    if len(shape) < len(axes):
        raise InputError(f"`obs` in {source} has too few axes to be {', '.join(axes)}.")
    sizes = dict(zip(axes, shape, strict=False))
    return {name: _reordered(values, sizes, source) for name, values in columns.items()}


def _refuse_if_agents_may_come_first(
    obs: tuple[int, ...], actions: tuple[int, ...], source: str
) -> None:
    """More agents than steps is rare. A square is a picture, as is what has one action."""
    if len(obs) < 4 or obs[1] >= obs[2]:
        return
    each_acts = len(actions) > 2 and obs[2] - actions[2] in (0, 1)
    actions_follow_second = len(actions) == 2 and obs[2] - actions[1] in (0, 1)
    if each_acts or actions_follow_second or not (actions or obs[2] == obs[3]):
        raise _doubt(source, obs, "episodes,agents,steps", "episodes,steps,agents")


def _labels_so_many(columns: dict[str, Any], count: int) -> bool:
    """Whether a column of that length looks like labels, with a few values that repeat."""
    flat = (v for v in columns.values() if getattr(v, "shape", None) == (count,))
    return any(1 < len(set(np.asarray(values).tolist())) <= count // 2 for values in flat)


def _doubt(source: str, shape: tuple[int, ...], likely: str, other: str) -> InputError:
    return InputError(
        f"`obs` in {source} is {shape}, so it is unclear which axis is the steps. Give "
        f"--axes {likely} or --axes {other}."
    )


def _shape(values: Any) -> tuple[int, ...]:
    """Of episodes that differ in size, the largest along each axis."""
    values = first_array(values)
    if hasattr(values, "shape") and values.dtype != object:
        return tuple(values.shape)
    if not isinstance(values, list | tuple | np.ndarray) or not len(values):
        return ()
    longest = max(values, key=lambda own: len(own) if isinstance(own, list | np.ndarray) else 0)
    return len(values), *(() if isinstance(longest, Mapping) else _shape(longest))


def _reordered(values: Any, sizes: dict[str, int], source: str) -> Any:
    if isinstance(values, Mapping):
        return {key: _reordered(own, sizes, source) for key, own in values.items()}
    shape = _shape(values)
    if not hasattr(values, "shape"):
        swapped = [*sizes][1] == "agents" and shape[1:2] == (sizes["agents"],) and shape[2:]
        return [np.swapaxes(own, 0, 1) for own in values] if swapped else values
    # What is the whole team's has no agent axis, and the observations can have one step more.
    for axes in ([*sizes], [axis for axis in sizes if axis != "agents"]):
        gaps = [
            abs(size - sizes[axis]) - (axis == "steps")
            for axis, size in zip(axes, shape, strict=False)
        ]
        if len(gaps) == len(axes) and max(gaps) <= 0:
            order = [axes.index(axis) for axis in OUR_AXES if axis in axes]
            order += range(len(axes), len(shape))
            if not order[0]:
                return _Transposed(values, order)
            if byte_count(values) > MAX_WHOLE_BYTES:
                raise InputError(
                    f"{source} has an array of over {MAX_WHOLE_BYTES >> 30} GiB, which must have "
                    "its episodes first."
                )
            return values[:].transpose(order)
    return values


@dataclass(frozen=True)
class _Transposed:
    """Its first axis stays, so it can still be read a slice at a time."""

    array: Any
    order: Sequence[int]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape[axis] for axis in self.order)

    @property
    def ndim(self) -> int:
        return len(self.order)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.array.dtype)

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.transpose(self.array[rows], self.order)
