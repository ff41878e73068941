"""The first pass of an import: check each part, set it aside, and keep a row for each episode."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bte.encoder.sequences import places_within
from bte_pipelines.sources.importers import actions
from bte_pipelines.sources.importers.actions import ActionSurvey
from bte_pipelines.sources.importers.observations import ObsSurvey, fits_float32
from bte_pipelines.sources.importers.origin import Origin
from bte_pipelines.sources.importers.part import Part
from bte_pipelines.sources.importers.spool import Spool
from bte_pipelines.sources.importers.tidying import BY_STEP, in_windows, tidied
from bte_schemas.errors import InputError

SOURCE_ROW = "_source_row"


@dataclass(frozen=True)
class Gathered:
    origin: Origin
    rows: pl.DataFrame
    """The source's episodes, in the order in which they came, with their single values."""
    pieces: pl.DataFrame
    """What is stored, which is those or their windows, in the spool's order: each one's
    `SOURCE_ROW` and `length`. Of a window, also its `window` and `window_return`."""
    obs: ObsSurvey
    actions: list[ActionSurvey]
    single_rewards: bool
    """Whether 32 bits hold every reward."""


def gather(
    source: str, parts: Iterable[Part], spool: Spool, window: int | None, may_lack: bool
) -> Gathered:
    obs, surveys = ObsSurvey(may_lack), [ActionSurvey(name) for name in actions.COLUMNS]
    rows, pieces, origins, single, done = [], [], [], True, 0
    spellings: dict[str, str] = {}
    for given in parts:
        # Files of one source can differ in their letter case.
        renamed = {n: spellings.setdefault(n.lower(), n) for n in given.columns.columns}
        part = tidied(replace(given, columns=given.columns.rename(renamed)))
        obs.add(part)
        for survey in (s for s in surveys if s.name in part.columns.columns):
            survey.add(part.columns[survey.name], str(part.origin))
        if "rewards" in part.columns.columns:
            single = single and fits_float32(part.columns["rewards"].explode().to_numpy())
        large = [
            c
            for c in part.columns
            if c.name in BY_STEP or c.dtype.is_nested() or c.dtype == pl.Binary
        ]
        names, episodes = {column.name for column in large}, np.arange(len(part.lengths))
        small = {column.name: column for column in part.columns if column.name not in names}
        rows.append(pl.DataFrame({SOURCE_ROW: done + episodes} | small))
        origins.append((part.origin, len(episodes)))
        part, about = replace(part, columns=pl.DataFrame(large)), {}
        if window:
            part, episodes = in_windows(part, window)
            about = {"window": places_within(np.bincount(episodes))}
            if "rewards" in names:
                about["window_return"] = part.columns["rewards"].list.sum().to_numpy()
        pieces.append(pl.DataFrame({SOURCE_ROW: done + episodes, "length": part.lengths, **about}))
        spool.add(part)
        done += len(rows[-1])
    if not done:
        raise InputError(f"{source} holds no episodes.")
    surveys = [survey for survey in surveys if survey.seen]
    if len({survey.stored_name for survey in surveys}) < len(surveys):
        raise InputError(f"{source} has both `action_values` and continuous `actions`. Keep one.")
    each, stored = (pl.concat(tables, how="diagonal_relaxed") for tables in (rows, pieces))
    return Gathered(Origin(source, parts=origins), each, stored, obs, surveys, single)
