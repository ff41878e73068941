"""A PettingZoo or Gymnasium environment as a `Game`, played a Python step at a time."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import UInt32

from bte.games.adapters.outline import Loaded
from bte.games.adapters.python_envs import PythonEnv
from bte.games.base import TEAMMATE, Frames
from bte.games.films import Film
from bte.games.spaces import ActionSpace
from bte.games.tables import PlayError, Rows, Stepped, Views
from bte.generators import Generators, until_settled
from bte.user_code import describe

_PICTURE_SIDE = 360


@dataclass(frozen=True, kw_only=True)
class PythonGame(Loaded):
    make: Callable[[], PythonEnv] = field(compare=False)
    generators: Generators = field(compare=False)
    spare: list[PythonEnv] = field(default_factory=list, compare=False)
    """Environments that earlier rollouts have finished with."""
    slots: int = field()
    enforces_masks: bool = True

    def open_tables(self, count: int) -> "PythonTables":
        alone = self.facts.reuse in ("alone", "unrepeatable")
        return PythonTables(self, 1 if alone else count, self.make, self.spare)

    def rendering(self, key: np.ndarray, actions: np.ndarray, obs: Frames) -> Film | None:
        """None if it cannot draw here, as one that needs a screen cannot, or plays otherwise."""
        if self.facts.reuse == "unrepeatable":
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                pictures = until_settled(lambda: self._pictures(key, actions, obs))
        except Exception:
            return None
        return Film((1, 1), len(pictures), [], pictures=pictures) if pictures else None

    def _pictures(self, key: np.ndarray, actions: np.ndarray, obs: Frames) -> list[bytes]:
        source, table = self.make(), np.zeros(1, int)
        inner = source.env.unwrapped
        if getattr(inner, "render_mode", None) != "rgb_array":
            if "rgb_array" not in inner.metadata["render_modes"]:
                return []
            inner.render_mode = "rgb_array"
        tables = PythonTables(self, 1, lambda: source, [])
        tables.queue(key[None])
        tables.start(table, table)
        pictures = [_as_file(inner.render())]
        for action, stored in zip(actions, obs, strict=True):
            if not np.allclose(tables.look().obs[0, TEAMMATE, : len(stored)], stored, 1e-4, 1e-5):
                return []
            tables.step(table, action[None])
            pictures.append(_as_file(inner.render()))
        return pictures


def _as_file(pixels: np.ndarray) -> bytes:
    from PIL import Image

    picture = Image.fromarray(np.asarray(pixels, np.uint8)).convert("RGB")
    picture.thumbnail((_PICTURE_SIDE,) * 2, Image.Resampling.BOX)
    picture.quantize(64, Image.Quantize.FASTOCTREE).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


class PythonTables:
    def __init__(
        self, game: PythonGame, count: int, make: Callable[[], PythonEnv], envs: list[PythonEnv]
    ) -> None:
        self._game, self._make, self._envs = game, make, envs
        self._seats = {seat.place: (at, seat) for at, seat in enumerate(game.seating)}
        self._views = Views(
            np.zeros((count, game.seats, len(game.obs_names)), game.obs_dtype),
            np.zeros((count, game.seats, game.actions), bool),
            np.zeros((count, game.seats), bool),
        )
        self._unmasked = np.arange(game.actions) < [[seat.action.size] for seat in game.seating]
        self._episodes, self._steps = [0] * count, [0] * count
        self._plain = not any(
            s.action.bounds or s.action.factors or s.action.first for s in game.seating
        )

    def queue(self, keys: UInt32[np.ndarray, "episodes 2"]) -> tuple[np.ndarray, np.ndarray]:
        self._seeds = (keys[:, 1] % 2**31).tolist()
        return keys, np.zeros((len(keys), self._game.seats), np.uint32)

    def start(self, rows: Rows, episodes: Rows) -> None:
        self._views.obs[rows], self._views.legal[rows] = 0, self._unmasked
        fresh = self._game.facts.reuse in ("fresh", "alone")
        with self._game.generators.watched():
            for row, episode in zip(rows.tolist(), episodes.tolist(), strict=True):
                self._episodes[row], self._steps[row] = episode, 0
                self._game.generators.seed(self._seeds[episode])
                try:
                    if fresh or row == len(self._envs):
                        for used in self._envs[row : row + 1]:
                            used.env.close()
                        self._envs[row : row + 1] = [self._make()]
                        self._game.generators.seed(self._seeds[episode])
                    self._envs[row].reset(self._seeds[episode])
                except Exception as error:
                    raise PlayError(f"raised {describe(error)}", episode) from error
                if not self._envs[row].acting:
                    raise PlayError("has no agent to act after its reset", episode)
                self._note(row)

    def look(self) -> Views:
        return self._views

    def step(self, rows: Rows, actions: np.ndarray) -> Stepped:
        game, seats, generators = self._game, self._seats, self._game.generators
        taken = actions.tolist() if self._plain else actions.copy()
        rewarded = game.rewarded
        outcomes = []
        with generators.watched():
            for row in rows.tolist():
                env, chosen = self._envs[row], taken[row]
                self._steps[row] += 1
                if generators.used:
                    generators.seed(self._seeds[self._episodes[row]] + 7919 * self._steps[row])
                moves = {place: chosen[seats[place][0]] for place in env.acting}
                if not self._plain:
                    moves = {at: _plain(seats[at][1].action.for_game(m)) for at, m in moves.items()}
                try:
                    rewards = env.step(moves)
                    reward = sum(rewards[place] for place in rewarded) / len(rewarded)
                    outcomes.append((float(reward), *(env.ending or (False, False))))
                except Exception as error:
                    raise PlayError(f"raised {describe(error)}", self._episodes[row]) from error
                self._note(row)
        reward, terminated, truncated = map(np.array, zip(*outcomes, strict=True))
        # Some environments, as lbforaging's and rware's, call their time-out a termination.
        late = np.take(self._steps, rows) >= (game.facts.clock or np.inf)
        return Stepped(reward, terminated & ~late, truncated | terminated & late)

    def _note(self, row: int) -> None:
        """A seat that is shown nothing new keeps its last observation."""
        env, (obs, legal, acting) = self._envs[row], self._views
        acting[row] = False
        for place, (seen, mask) in env.seen.items():
            at, seat = self._seats[place]
            acting[row, at] = place in env.acting
            try:
                for part, span in zip(seat.obs.arrays(seen), seat.obs.spans, strict=True):
                    numbers = np.asarray(part).reshape(span.stop - span.start)
                    np.copyto(obs[row, at, span], numbers, _casting(numbers))
                    if numbers.dtype == np.int64 and (numbers != obs[row, at, span]).any():
                        raise ValueError(f"{abs(numbers).max()} is too large for {obs.dtype}")
                if mask is not None and not seat.action.continuous:
                    legal[row, at, : seat.action.size] = _joint(mask, seat.action)
            except (TypeError, ValueError) as error:
                raise PlayError(
                    f"gave {seat.name} an observation or mask of another shape or type than at "
                    f"first ({error!s:.200})",
                    self._episodes[row],
                ) from error
            if mask is not None and place in env.acting and not legal[row, at].any():
                raise PlayError(f"left {seat.name} no legal action", self._episodes[row])


def _casting(numbers: np.ndarray) -> Any:
    """Fractions must not be cut off unseen."""
    return "same_kind" if numbers.dtype.kind == "f" else "unsafe"


def _joint(mask: Any, space: ActionSpace) -> Any:
    """Gymnasium masks each of several choices on its own, and sb3-contrib joins those masks."""
    if space.factors and not isinstance(mask, tuple) and len(mask) == sum(space.factors):
        mask = tuple(np.split(np.asarray(mask), np.cumsum(space.factors)[:-1]))
    if isinstance(mask, tuple) and np.ndim(mask[0]):
        return np.prod(np.meshgrid(*mask, indexing="ij"), axis=0).ravel()
    return mask


def _plain(action: np.ndarray) -> Any:
    return action if action.ndim else int(action)
