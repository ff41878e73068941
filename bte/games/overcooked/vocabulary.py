"""Overcooked in words: what the cooks hold and face, and what the teammate does with it."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bte.games.overcooked.layout import (
    CHANNELS,
    COUNTER,
    FLOOR,
    ONIONS,
    PLATES,
    POT,
    SERVING,
    Layout,
)
from bte.games.overcooked.rules import DOWN, LEFT, RIGHT, UP
from bte.games.vocabulary import Situation, Trait, Vocabulary, Watched

_ITEMS = {"onion": "an onion", "plate": "a plate", "soup": "a soup"}
_FIXTURES = {
    POT: "a pot",
    ONIONS: "the onions",
    PLATES: "the plates",
    SERVING: "the serving hatch",
    COUNTER: "a counter",
}


class _Kitchens:
    def __init__(self, layout: Layout, watched: Watched) -> None:
        self._cells = watched.obs.reshape(len(watched.obs), -1, len(CHANNELS))
        self._layout, self._steps = layout, np.arange(len(watched.obs))

    def plane(self, channel: str) -> np.ndarray:
        return self._cells[..., CHANNELS.index(channel)]

    def at(self, who: str) -> np.ndarray:
        return np.asarray(self.plane(who).argmax(1))

    def holds(self, who: str) -> dict[str, np.ndarray]:
        here = self.at(who)
        return {item: self.plane(item)[self._steps, here] > 0 for item in _ITEMS}

    def faced(self) -> np.ndarray:
        here = self.at("self")
        ways = [
            self.plane(f"self_{way}")[self._steps, here] for way in ("up", "down", "right", "left")
        ]
        return np.asarray(
            self._layout.grid.ravel()[here + self._layout.strides[np.argmax(ways, 0)]]
        )


def _situations(layout: Layout, watched: Watched) -> Iterator[Situation]:
    kitchens = _Kitchens(layout, watched)
    for who, name in (("self", "it"), ("other", "its partner")):
        held = kitchens.holds(who)
        empty = ~np.any(list(held.values()), 0)
        yield Situation(
            f"{who} holds nothing", f"{name} holds nothing", f"{name} holds something", empty
        )
        for item, words in _ITEMS.items():
            yield Situation(
                f"{who} holds {item}",
                f"{name} holds {words}",
                f"{name} does not hold {words}",
                held[item],
            )
    faced = kitchens.faced()
    for kind, words in _FIXTURES.items():
        yield Situation(
            f"faces {words}", f"it faces {words}", f"it does not face {words}", faced == kind
        )
    ready, cooking, onions = (
        kitchens.plane(channel)[:, layout.cells(POT)]
        for channel in ("soup", "cooking_time", "onions_in_pot")
    )
    room = (onions < 3) & (ready == 0) & (cooking == 0)
    for state, flags in (("is ready", ready), ("is cooking", cooking), ("has room", room)):
        yield Situation(
            f"pot {state}", f"a pot {state}", f"no pot {state}", np.asarray(flags.any(1))
        )


def _share(watched: Watched, phrase: str, flags: np.ndarray) -> Trait:
    shares = watched.totals(flags) / watched.lengths
    return Trait(phrase, f"{phrase} at", shares, "of its steps", "share")


def _traits(layout: Layout, watched: Watched) -> Iterator[Trait]:
    kitchens = _Kitchens(layout, watched)
    held, faced = kitchens.holds("self"), kitchens.faced()
    goes_on = np.roll(watched.t, -1) > 0
    gains = {item: goes_on & ~has & np.roll(has, -1) for item, has in held.items()}
    drops = {item: goes_on & has & ~np.roll(has, -1) for item, has in held.items()}
    deeds = {
        "picks up an onion": gains["onion"],
        "puts an onion in a pot": drops["onion"] & (faced == POT),
        "picks up a plate": gains["plate"],
        "takes a soup from a pot": gains["soup"] & (faced == POT),
        "serves a soup": drops["soup"] & (faced == SERVING),
        "leaves something on a counter": np.any(list(drops.values()), 0) & (faced == COUNTER),
        "takes something from a counter": np.any(list(gains.values()), 0) & (faced == COUNTER),
    }
    for phrase, flags in deeds.items():
        family = "" if "counter" in phrase else "cooks"
        yield Trait(phrase, phrase, watched.totals(flags), "times an episode", family=family)
    for item, words in _ITEMS.items():
        yield _share(watched, f"holds {words}", held[item])
    rows, cols = np.divmod(kitchens.at("self"), layout.grid.shape[1])
    floor = np.argwhere(layout.grid == FLOOR)
    down, right = rows - floor[:, 0].mean(), cols - floor[:, 1].mean()
    sides = {"upper": down < 0, "lower": down > 0, "left": right < 0, "right": right > 0}
    for side, flags in sides.items():
        yield _share(watched, f"is in the {side} half", flags)._replace(family="stands")
    turn = np.sign(right * np.roll(down, -1) - down * np.roll(right, -1)) * goes_on
    for way, sign in (("clockwise", 1), ("anticlockwise", -1)):
        yield _share(watched, f"moves {way}", turn == sign)._replace(family="circles")
    still = watched.means(
        np.where(goes_on, kitchens.at("self") == np.roll(kitchens.at("self"), -1), np.nan)
    )
    yield Trait("stands still", "stays on its cell at", still, "of its steps", "share")


def kitchen_vocabulary(layout: Layout) -> Vocabulary:
    return Vocabulary(
        ("moves up", "moves down", "moves right", "moves left", "waits", "interacts"),
        partial(_situations, layout),
        partial(_traits, layout),
        {UP: (-1, 0), DOWN: (1, 0), LEFT: (0, -1), RIGHT: (0, 1)},
    )
