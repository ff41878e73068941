"""Tables with a row for each episode, and named arrays, as parts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from bte_pipelines.progress import say
from bte_pipelines.sources.importers.agents import (
    by_key,
    by_seat,
    joined_observations,
    plain_values,
    transposed,
)
from bte_pipelines.sources.importers.array_files import PICKLED, loaded
from bte_pipelines.sources.importers.axes import Axes, in_our_order
from bte_pipelines.sources.importers.columns import LENGTHS, MASK, TRUNCATED, is_scalar, our_names
from bte_pipelines.sources.importers.joined_arrays import episodes_of, joined_lengths
from bte_pipelines.sources.importers.nesting import (
    by_column,
    byte_count,
    depth_of,
    row_count,
    unwrapped,
    with_its_steps,
)
from bte_pipelines.sources.importers.origin import Origin
from bte_pipelines.sources.importers.padding import Spans, real_steps
from bte_pipelines.sources.importers.part import PART_BYTES, Part, by_episode
from bte_pipelines.sources.importers.tidying import BY_STEP
from bte_schemas.errors import InputError
from bte_schemas.tables import FINAL_OBS

_CUT = (*BY_STEP, "terminated", TRUNCATED)
_FOLLOWING = ("next_observations", "next_obs")
_MOST_EPISODES_A_PART = 16_384


@dataclass
class EpisodeReader:
    axes: Axes = ()
    renamed: dict[str, str] = field(default_factory=dict)
    """From each of the source's names to ours."""
    _lengths_count_final: bool = False
    _seats: dict[Any, int] = field(default_factory=dict)
    """Each agent's place, as the first observation has them."""

    def from_table(self, table: pa.Table, origin: Origin) -> Part:
        nested = [field.name for field in table.schema if pa.types.is_nested(field.type)]
        renamed = self._named(table.column_names, nested, origin)
        table = table.rename_columns(list(renamed.values()))
        kind, keyed = table["obs"].type, ("obs", FINAL_OBS.name, *_CUT)
        if self.axes or any(
            "struct" in str(table[n].type) for n in keyed if n in table.column_names
        ):
            return self._part(
                in_our_order(table.to_pydict(), self.axes, str(origin)), renamed, origin
            )
        if not hasattr(getattr(kind, "value_type", None), "value_type"):
            raise InputError(
                f"`obs` in {origin} is {kind}. Give a row for each episode, with `obs` a list of "
                "steps and each step a list of numbers. For a row a step, use `bte import steps`."
            )
        columns = pl.DataFrame(table.drop_columns("obs"))
        columns = columns.with_columns(
            c.arr.to_list() for c in columns if c.dtype == pl.Array and c.name in _CUT
        )
        cut = [name for name in _CUT if columns.schema.get(name) == pl.List]
        given = {
            name: columns[name].to_list() for name in (LENGTHS, MASK) if name in columns.columns
        }
        sizes = pc.list_value_length(table["obs"]).fill_null(0).to_numpy()
        steps = [columns[name].list.len().to_numpy() for name in cut if columns[name].count()]
        in_our_order(table.slice(int(sizes.argmax()), 1).to_pydict(), (), str(origin))
        seen, taken = self._spans(given, renamed, origin, sizes, steps[0] if steps else sizes)
        episodes = []
        for number, episode in enumerate(table["obs"]):
            values = episode.values if episode.is_valid else pa.array([], kind.value_type)
            values = values if seen is None else values[slice(*seen[number])]
            count, width = len(values), 1
            while hasattr(values.type, "value_type"):
                widths = pc.unique(pc.list_value_length(values)).to_pylist()
                if len(widths) > 1 or None in widths:
                    raise origin.refusal(number, "has steps of mixed widths")
                values, width = values.flatten(), width * sum(widths)
            # A null becomes NaN here, which is refused later.
            episodes.append(values.to_numpy(zero_copy_only=False).reshape(count, width))
        if taken is not None:
            span = pl.lit(taken[:, 0]), pl.lit(np.diff(taken)[:, 0])
            columns = columns.with_columns(pl.col(name).list.slice(*span) for name in cut)
        finals = columns[FINAL_OBS.name].to_list() if FINAL_OBS.name in columns.columns else None
        columns = columns.drop(LENGTHS, FINAL_OBS.name, strict=False)
        return _with_finals(Part.of(origin, episodes, columns), finals)

    def from_objects(self, given: Any, source: str, first: int = 0) -> Iterator[Part]:
        """A mapping of columns, such a mapping for each agent, or a list of episodes."""
        given = unwrapped(given)
        if self.axes and "episodes" not in self.axes and isinstance(given, Mapping):
            given = [loaded(given)]
        if isinstance(given, list | tuple):
            episodes = [with_its_steps(by_key(episode)) for episode in given]
            if not episodes or None in episodes:
                raise InputError(
                    f"{source} must hold episodes: a dict each, or a dict for each step."
                )
            given = transposed([by_column(episode) for episode in episodes if episode])
            if any(np.isscalar(given[n][0]) for n in ("action", "actions") if n in given):
                raise InputError(f"{source} has a dict for each step. Use `bte import steps`.")
        if not isinstance(given, Mapping):
            raise InputError(f"{source} is {type(given).__name__}. Give a table, a dict or a list.")
        arrays = {str(name): values for name, values in by_column(given).items()}
        yield from self._from_columns(arrays, Origin(source, first))

    def _from_columns(self, arrays: dict[str, Any], origin: Origin) -> Iterator[Part]:
        pickled = [name for name, values in arrays.items() if values is PICKLED]
        usable = {n: v for n, v in arrays.items() if n not in pickled and row_count(v) is not None}
        by_step = [name for name, values in usable.items() if depth_of(values) > 1]
        ours = {our: name for name, our in our_names([*arrays], by_step, str(origin)).items()}
        steps, given = row_count(arrays[ours["obs"]]), arrays.get(ours.get(LENGTHS, ours["obs"]))
        if row_count(given) != steps or depth_of(usable.get(ours["obs"])) == 2:
            by_step += [name for name, values in usable.items() if row_count(values) == steps]
        renamed = self._named([*usable, *pickled], by_step, origin)
        if any(renamed[name] in ("obs", *BY_STEP) for name in pickled):
            raise InputError(
                f"{origin} holds object arrays, which are pickles. Save ragged episodes as one "
                "(steps, width) array `obs` beside `lengths`, and labels as plain strings."
            )
        columns = {renamed[name]: values for name, values in usable.items()}
        # Declared axes say that the episodes are apart, whatever their flags look like.
        lengths = None if self.axes else joined_lengths(columns, _given_as(renamed), origin)
        if lengths is None:
            columns = in_our_order(columns, self.axes, str(origin))
        count = row_count(columns["obs"]) or 0 if lengths is None else len(lengths)
        edges = {count: np.arange(count + 1)}
        if lengths is not None:
            edges = {
                total: np.append(0, np.cumsum(lengths + more))
                for more in (1, 0)
                for total in [lengths.sum() + more * count]
            } | edges
            columns.pop(LENGTHS, None)
        for name in [name for name, values in columns.items() if row_count(values) not in edges]:
            if name in (*_CUT, LENGTHS, "split", "teammate", "partner", "episode_return"):
                raise InputError(
                    f"`{name}` in {origin} has {row_count(columns[name])} values for {count} "
                    "episodes. If the episodes are not the first axis of `obs`, give --axes."
                )
            pickled.append(_given_as(renamed)[name])
            del columns[name]
        if pickled:
            say(
                "note",
                f"Leaving out {', '.join(pickled)}: no plain value for each episode or step.",
            )
        each = max(
            int(PART_BYTES // max(sum(map(byte_count, columns.values())) / max(count, 1), 1)), 1
        )
        for start, stop in pairwise([*range(0, count, min(each, _MOST_EPISODES_A_PART)), count]):
            part = {}
            for name, values in columns.items():
                ends = edges[row_count(values) or 0][start : stop + 1]
                # With one step an episode, only its name can say that an array is by step.
                joined = lengths is not None and (
                    row_count(values) != count or name in ("obs", *BY_STEP[:2])
                )
                part[name] = episodes_of(values, ends, joined)
            yield self._part(part, renamed, replace(origin, first=origin.first + start))

    def _part(self, columns: dict[str, Any], renamed: Mapping[str, str], origin: Origin) -> Part:
        episodes, names = [], None
        for number, steps in enumerate(columns.pop("obs")):
            try:
                obs, own = joined_observations(steps)
            except ValueError:
                raise origin.refusal(number, "has steps of mixed widths") from None
            if number and own != names:
                raise origin.refusal(number, "has other agents or keys than those before it")
            episodes.append(obs)
            for key in () if number else by_key(steps) or ():
                self._seats.setdefault(key, len(self._seats))
            names = own
        cut = [n for n in _CUT if n in columns and (n in BY_STEP[:2] or depth_of(columns[n]) > 1)]
        for name in cut:
            if not isinstance(columns[name], np.ndarray):
                columns[name] = [by_seat(steps, self._seats) for steps in columns[name]]
        sizes = np.array(list(map(len, episodes)))
        steps = [-1 if each is None else len(each) for each in columns[cut[0]]] if cut else sizes
        seen, taken = self._spans(columns, renamed, origin, sizes, np.array(steps))
        if seen is not None and taken is not None:
            episodes = [obs[slice(*span)] for obs, span in zip(episodes, seen, strict=True)]
            for name in cut:
                columns[name] = [
                    v[slice(*span)] for v, span in zip(columns[name], taken, strict=True)
                ]
        finals = columns.pop(FINAL_OBS.name, None)
        for name in (name for name in _FOLLOWING if name in columns and finals is None):
            rows = [joined_observations(steps)[0] for steps in columns.pop(name)]
            stops = map(len, rows) if taken is None else taken[:, 1]
            finals = [own[stop - 1] for own, stop in zip(rows, stops, strict=True)]
        series = [_as_series(name, values) for name, values in columns.items() if name != LENGTHS]
        return _with_finals(Part.of(origin, episodes, pl.DataFrame(series), names), finals)

    def _named(
        self, names: Sequence[str], by_step: Sequence[str], origin: Origin
    ) -> dict[str, str]:
        renamed = our_names(names, by_step, str(origin))
        if new := [f"{a} as {b}" for a, b in renamed.items() if a != b and a not in self.renamed]:
            say("note", f"Reading {', '.join(new)}.")
        self.renamed.update(renamed)
        return renamed

    def _spans(
        self,
        columns: Mapping[str, Any],
        renamed: Mapping[str, str],
        origin: Origin,
        sizes: np.ndarray,
        steps: np.ndarray,
    ) -> tuple[Spans | None, Spans | None]:
        """The real observations and the real steps, which are one fewer if a final one is held."""
        if not (sizes == steps + 1).all():
            return (spans := real_steps(columns, _given_as(renamed), origin, sizes)), spans
        if LENGTHS in columns:
            self._lengths_count_final |= bool(np.any(np.asarray(columns[LENGTHS]) == sizes))
        elif MASK in columns and not is_scalar(columns[MASK][0]):
            self._lengths_count_final = len(columns[MASK][0]) == sizes[0]
        counted = self._lengths_count_final
        if (
            spans := real_steps(columns, _given_as(renamed), origin, sizes if counted else steps)
        ) is None:
            return None, None
        last = np.array([0, 1])
        return (spans, spans - last) if counted else (spans + last, spans)


def _as_series(name: str, values: Any) -> pl.Series:
    arrays = len(values) and all(isinstance(v, np.ndarray) and v.ndim for v in values)
    if (
        arrays
        and len({(v.shape[1:], v.dtype.kind in "biuf") for v in values}) == 1
        and values[0].dtype.kind in "biuf"
    ):
        steps = np.concatenate(values)
        # PyMARL gives each agent's choice an axis of its own.
        chosen = name == "actions" and steps.shape[2:] == (1,) and steps.dtype.kind in "iu"
        return by_episode(
            steps[..., 0] if chosen else steps, np.array(list(map(len, values)))
        ).alias(name)
    if arrays or (isinstance(values, list | tuple) and not all(isinstance(v, str) for v in values)):
        # Arrow looks at every value for the type. polars would go by the first, and truncate.
        values = pa.array(list(map(plain_values, values)))
    made = pl.Series(name, values)
    return made.cast(pl.String) if made.dtype == pl.Binary else made


def _with_finals(part: Part, finals: Any) -> Part:
    if finals is None:
        return part
    final = np.full((len(part.lengths), part.frames.shape[1]), np.nan)
    for number, given in enumerate(finals):
        if given is not None:
            last = joined_observations([given])[0]
            if last.size != final.shape[1]:
                raise part.origin.refusal(number, "has a final observation of another width")
            final[number] = last
    return replace(part, final=final)


def _given_as(renamed: Mapping[str, str]) -> dict[str, str]:
    return {ours: given for given, ours in renamed.items()}
