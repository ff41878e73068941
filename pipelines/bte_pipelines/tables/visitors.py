"""Another study's episodes, in the terms of the study that they are placed on."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl
import pyarrow as pa

from bte.encoder.sequences import Sequences
from bte.games.base import IDLE
from bte.rollout.replay import Logged, legal_in_views
from bte_pipelines.engine.capabilities import CHANCES
from bte_pipelines.engine.inputs import Inputs
from bte_pipelines.tables.episodes import (
    action_words,
    actions_by_seat,
    frames,
    frames_column,
    logged,
    sequences,
)
from bte_pipelines.tables.sequences import as_the_encoder_reads, others_in
from bte_schemas.config import SPLITS
from bte_schemas.errors import InputError
from bte_schemas.record import ActionLayout, ObsLayout
from bte_schemas.tables import ACTION_NAMES, ACTION_VALUES

MOST_EPISODES = 2000
"""Of one label, which is plenty to rank the teammates by."""


@dataclass(frozen=True)
class Visitors:
    host: Inputs
    other: Inputs
    tally: Counter[bool] = field(default_factory=Counter)
    """How many of the episodes read so far could be of the host's game, and how many not."""

    def check(self) -> None:
        """Refuse what the two records alone rule out."""
        host, other = self.host, self.other
        played = not (host.record.imported or other.record.imported)
        if other.record.of_trials or (played and host.config.game != other.config.game):
            raise self._refusal(f"it is of {other.record.game_name}")
        if self._places is None:
            theirs, ours = len(other.record.obs.names), len(host.record.obs.names)
            raise self._refusal(f"its observations have {theirs:,} numbers, and not {ours:,}")
        if not (self.exact or self.encodes):
            lacking = "what the partner saw" if self._has_actions else "actions of the same kind"
            raise self._refusal(f"the encoder reads {lacking}, which it lacks")

    @cached_property
    def same_game(self) -> bool:
        """Whether both were played here under the same rules, so that its episodes replay."""
        ours, theirs = (
            (r.config.game, r.config.seat, r.game_version, r.random_scheme, r.user_game)
            for r in (self.host.record, self.other.record)
        )
        return ours == theirs and not self.host.record.imported

    @property
    def exact(self) -> bool:
        return self.host.has(CHANCES) and self._has_actions

    @property
    def encodes(self) -> bool:
        recipe = self.host.recipe
        sees_enough = self.same_game or not recipe.partner_view
        return sees_enough and (self._has_actions or recipe.reads != "actions")

    def parts(self) -> Iterator[pa.Table]:
        """The first episodes of each label, as the host would store them."""
        other = self.other
        sizes = Counter[str]()
        counts = {split: other.record.counts(split) for split in SPLITS}
        for by_class in counts.values():
            for (label, _), count in zip(other.task.pairs, by_class, strict=True):
                sizes[label] += count
        for shard in other.shards():
            stored = counts[shard.split][other.task.classes[shard.series[:2]]]
            wanted = min(-(-stored * MOST_EPISODES // sizes[shard.teammate]), stored)
            if shard.first < wanted:
                rows = other.read(shard, None, wanted)
                if len(rows := rows if self.same_game else self._translated(rows)):
                    yield rows

    def logged(self, rows: pa.Table) -> Logged:
        game = self.host.game
        if self.same_game:
            return logged(rows, game)
        lengths, layout = rows["length"].to_numpy(), self.host.task.actions
        taken = actions_by_seat(rows["actions"].combine_chunks(), lengths, layout)[:, :1]
        obs = frames(rows["obs"].combine_chunks(), self._layout)
        seen = game.compact.narrow_rows(
            np.pad(obs, ((0, 0), (0, len(game.obs_names) - obs.shape[1])))
        )
        legal = legal_in_views(game, seen)
        # Without the rules, all that is known is that the action taken was allowed.
        legal[np.arange(len(taken)), taken[:, 0]] |= taken[:, 0] != IDLE
        keys = np.zeros((len(lengths), 2), np.uint32)
        return Logged.of(game, keys, lengths, taken, seen[:, None], legal[:, None])

    def sequences(self, rows: pa.Table) -> Sequences:
        host = self.host
        taken = [self._actions_column] * (host.recipe.reads == "actions" or self.same_game)
        record = host.record.model_copy(update={"obs": self._layout})
        episodes = sequences(rows.select(["obs", *taken]), record, host.task, 0)
        return as_the_encoder_reads(host, episodes, lambda: others_in(host, rows))

    @property
    def by_name(self) -> bool:
        ours = self.host.record.obs.names
        return len(set(ours)) == len(ours) and set(ours) <= set(self.other.record.obs.names)

    @cached_property
    def _places(self) -> list[int] | None:
        """Where each of the host's numbers is in the other's observation: by name, or in order."""
        ours, theirs = self.host.record.obs.names, self.other.record.obs.names
        if self.by_name:
            return list(map({name: at for at, name in enumerate(theirs)}.__getitem__, ours))
        if len(ours) != len(theirs):
            return None
        # Columns named o0, o1, o10 have often been sorted as text.
        numbered = [found for name in theirs if (found := re.fullmatch(r"(\D*)(\d+)", name))]
        if len(numbered) == len(theirs) and len({found[1] for found in numbered}) == 1:
            return sorted(range(len(theirs)), key=lambda at: int(numbered[at][2]))
        return list(range(len(ours)))

    @property
    def _layout(self) -> ObsLayout:
        ours = self.host.record.obs
        if not self.host.record.imported:
            return ours
        dtype = np.result_type(ours.dtype, self.other.record.obs.dtype)
        return ObsLayout(dtype=dtype.name, names=ours.names)

    @property
    def _actions_column(self) -> str:
        return ACTION_VALUES.name if self.host.task.actions.values else "actions"

    @property
    def _has_actions(self) -> bool:
        ours, theirs = self.host.task.actions, self.other.task.actions
        return bool(ours.seats and theirs.seats) and ours.values == theirs.values

    def _translated(self, rows: pa.Table) -> pa.Table:
        """Those that can be of the host's game. Another layout of it, say, cannot."""
        given = frames(rows["obs"].combine_chunks(), self.other.record.obs)[:, self._places]
        offsets = np.append(0, np.cumsum(rows["length"]))
        imported, game = self.host.record.imported, self.host.task.game
        lacking = np.isnan(given).any(0)
        for place in set(np.flatnonzero(lacking)) - set(imported.fillers if imported else ()):
            raise self._refusal(f"some of its steps lack {self._layout.names[place]}")
        obs = given.astype(self._layout.dtype)
        whole = obs.dtype.kind == "f" or np.array_equal(obs, given)
        known = [
            whole and (not game or bool(game.facts) or game.recognises(episode))
            for episode in np.split(obs, offsets[1:-1])
        ]
        self.tally.update(known)
        columns = {"obs": frames_column(obs, offsets)}
        if self._has_actions:
            columns[self._actions_column] = self._actions(rows, self.host.task.actions)
        kept = rows.drop_columns(list(columns))
        for name, column in columns.items():
            kept = kept.append_column(name, column)
        return kept.filter(known)

    def _actions(self, rows: pa.Table, layout: ActionLayout) -> pa.Array:
        """A choice that an imported host never saw is not known to its encoder."""
        step, choice = pl.element().list.head(layout.seats), pl.element()
        taken = pl.Series(rows[self._actions_column]).list.eval(step)
        if not layout.choices:
            return taken.rechunk().to_arrow()
        numbers: dict[int, int | None] = {choice: choice for choice in layout.choices}
        if ACTION_NAMES in rows.column_names:
            words = rows[ACTION_NAMES][0].as_py()
            if not self._words:
                raise self._refusal(
                    f"its actions are words, such as {words[0]!r}. Import them as numbers"
                )
            numbers = {at: self._words.get(word) for at, word in enumerate(words)}
        elif self.host.task.game:
            for unknown in set(taken.explode().explode().drop_nulls()) - set(numbers):
                raise self._refusal(f"it has the action {unknown}, which the game does not")
        known = choice.replace_strict(numbers, default=None, return_dtype=pl.Int64)
        return taken.list.eval(pl.element().list.eval(known)).rechunk().to_arrow()

    @cached_property
    def _words(self) -> dict[str, int]:
        words = action_words(self.host.table("episodes"))
        return {word: at for at, word in enumerate(words) if at in self.host.task.actions.choices}

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"Study {self.other.name!r} cannot be placed on {self.host.name!r}: {reason}."
        )
