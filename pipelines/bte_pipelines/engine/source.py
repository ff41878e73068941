"""What a source of episodes declares. Stages ask it, and never which one it is."""

import pkgutil
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from bte.games.base import Game
from bte.games.films import Film
from bte_pipelines import registry
from bte_pipelines.config.settings import Request
from bte_pipelines.engine.capabilities import Capability
from bte_pipelines.executors.base import Executor
from bte_schemas.config import PipelineConfig
from bte_schemas.record import StudyRecord
from bte_schemas.tables import EPISODES, PAIR
from bte_storage import Shard, Study

if TYPE_CHECKING:
    from bte_pipelines.engine.inputs import Inputs
    from bte_pipelines.engine.writer import StudyWriter

Admit = Callable[[Study], None]
"""Brings a study up to new settings, or refuses because they contradict what it stores."""

Columns = dict[str, np.ndarray]


class Source:
    """The defaults are those of episodes that are stored once and for all, without a game."""

    capabilities: Collection[Capability] = ()
    """Those that do not depend on the study."""
    schema = EPISODES

    def holds(self, config: PipelineConfig, imported: bool) -> bool:
        raise NotImplementedError

    def admission(self, request: Request, study: Study, replace: bool, until: str) -> Admit:
        """Check all that needs no lock on the study."""
        raise NotImplementedError

    def shard_size(self, inputs: "Inputs") -> int:
        """The most episodes that `play` puts in a shard. 0 if it cannot make any."""
        return 0

    def play(
        self, inputs: "Inputs", missing: list[Shard], writer: "StudyWriter", executor: Executor
    ) -> None:
        """Give the writer a batch for each missing shard, and for any that has to be redone."""

    def terms(self, record: StudyRecord, shard: Shard) -> object:
        """What a shard's episodes depend on. A writer stops if that changes under it."""

    def unfinished(self, study: Study, record: StudyRecord) -> dict[Shard, str]:
        """The stored shards that another run can finish, each with the cause."""
        return {}

    def game(self, inputs: "Inputs") -> Game | None:
        """The rules by which its episodes were played, as far as they need no user's code."""
        return None

    def factors(self, inputs: "Inputs") -> list[str]:
        return [*(PAIR if inputs.task.paired else PAIR[:1]), "split"]

    def measures(self, inputs: "Inputs", shards: list[Shard]) -> tuple[Columns, Columns]:
        """Energy curves and columns of `metrics`, for the selected episodes of these shards."""
        return {}, {}

    def film_columns(self, inputs: "Inputs") -> Sequence[str]:
        """What `films` needs, besides the length and the observations."""
        return ()

    def films(self, inputs: "Inputs", rows: pa.Table) -> Iterator[Film]:
        raise NotImplementedError


def source_of(config: PipelineConfig, imported: bool) -> Source:
    sources = (pkgutil.resolve_name(reference)() for reference in registry.SOURCES)
    return next(source for source in sources if source.holds(config, imported))
