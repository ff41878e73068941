"""overcooked_ai's states as this game's frames, in any kitchen."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int, UInt8

from bte.games.films import Film
from bte.games.overcooked.drawing import draw_kitchen
from bte.games.overcooked.layout import CHANNELS, COUNTER, FLOOR, LAYOUTS
from bte.games.overcooked.rules import INTERACT, POT_FULL

WAYS = {(0, -1): "up", (0, 1): "down", (1, 0): "right", (-1, 0): "left"}
_ACTIONS = {way: number for number, way in enumerate([*WAYS, (0, 0)])}
_FIXTURES = {"P": "pot", "O": "onion_pile", "T": "tomato_pile", "D": "plate_pile", "S": "serving"}
_PLURALS = {"onion": "onions", "tomato": "tomatoes"}
_AT = {channel: place for place, channel in enumerate(CHANNELS)}

Kitchen = tuple[str, ...]
"""overcooked_ai's rows of letters."""


def bundled_name(kitchen: Kitchen) -> str | None:
    plan = " ".join(
        "".join("." if c in " 12" else "#" if c == "X" else c for c in row) for row in kitchen
    )
    return next((name for name, own in LAYOUTS.items() if own == plan), None)


def frame_names(shape: tuple[int, int]) -> list[str]:
    return [f"{channel}_{row}_{col}" for row, col in np.ndindex(shape) for channel in CHANNELS]


def action_number(action: Any) -> int:
    return INTERACT if str(action).lower() == "interact" else _ACTIONS[tuple(action)]


def frames_of(
    kitchen: Kitchen,
    states: Sequence[Mapping[str, Any]],
    urgent: Sequence[bool],
    shape: tuple[int, int],
    seat: int = 0,
) -> UInt8[np.ndarray, "steps obs"]:
    """As the player in `seat` sees them. A kitchen smaller than `shape` is at its top left."""
    empty = np.zeros((*shape, len(CHANNELS)), np.uint8)
    for row, col in np.ndindex(len(kitchen), len(kitchen[0])):
        if (
            channel := "empty_counter"
            if kitchen[row][col] == "X"
            else _FIXTURES.get(kitchen[row][col])
        ):
            empty[row, col, _AT[channel]] = 1
    frames = np.repeat(empty[None], len(states), axis=0)
    frames[np.asarray(urgent), : len(kitchen), : len(kitchen[0]), _AT["urgent"]] = 1
    for frame, state in zip(frames, states, strict=True):
        things = state["objects"]
        things = list(things.values() if isinstance(things, dict) else things)
        for place, player in enumerate(state["players"]):
            (col, row), who = player["position"], "self" if place == seat else "other"
            frame[row, col, [_AT[who], _AT[f"{who}_{WAYS[tuple(player['orientation'])]}"]]] = 1
            if held := player.get("held_object"):
                things.append({**held, "position": player["position"]})
        for thing in things:
            col, row = thing["position"]
            frame[row, col, _AT["empty_counter"]] = 0
            for channel, count in _shown(thing, in_pot=kitchen[row][col] == "P").items():
                frame[row, col, _AT[channel]] = count
    return frames.reshape(len(states), -1)


def _shown(thing: Mapping[str, Any], in_pot: bool) -> dict[str, int]:
    if thing["name"] != "soup":
        return {"plate" if thing["name"] == "dish" else thing["name"]: 1}
    if "state" in thing:
        kind, count, ticks = thing["state"]
        parts, ticks, needed = [kind] * count, ticks if count == 3 and ticks else -1, POT_FULL
    else:
        parts = [part["name"] for part in thing["_ingredients"]]
        ticks = thing.get("cooking_tick", thing.get("_cooking_tick", -1))
        needed = POT_FULL if thing.get("cook_time", -1) < 0 else thing["cook_time"]
    where = "pot" if in_pot and ticks < 0 else "soup"
    shown = {f"{plural}_in_{where}": parts.count(one) for one, plural in _PLURALS.items()}
    left = max(needed - ticks, 0) if in_pot else 0
    return (
        shown if where == "pot" else shown | {"cooking_time": min(left, 255), "soup": int(not left)}
    )


def draw_any_kitchen(obs: Int[np.ndarray, "frames obs"], names: Sequence[str]) -> Film | None:
    """None unless the names are those of a kitchen's frames."""
    _, *last = names[-1].rsplit("_", 2)
    if not (len(last) == 2 and all(map(str.isdigit, last)) and names[-1].startswith(CHANNELS[-1])):
        return None
    shape = int(last[0]) + 1, int(last[1]) + 1
    if len(names) != np.prod(shape) * len(CHANNELS) or list(names) != frame_names(shape):
        return None
    planes = obs.reshape(len(obs), *shape, -1)
    cooks = np.asarray(planes[..., [_AT["self"], _AT["other"]]].any(-1))
    # A counter that is never empty holds something that no cook does.
    solid = np.asarray((planes[..., _AT["pot"] : _AT["urgent"]].any(-1) & ~cooks).any(0))
    rows, cols = (np.flatnonzero(solid.any(axis)).max(initial=0) + 1 for axis in (1, 0))
    return draw_kitchen(np.where(solid, COUNTER, FLOOR)[:rows, :cols], planes[:, :rows, :cols])
