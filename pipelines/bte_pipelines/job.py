"""What every stage is given."""

from dataclasses import dataclass
from itertools import product

import polars as pl

from bte.games import GAMES, Game
from bte.policies.policy import Policy
from bte_pipelines.roster import stored_policy
from bte_schemas.config import PipelineConfig
from bte_schemas.errors import InputError
from bte_schemas.record import Role, StudyRecord
from bte_storage import Study
from bte_storage.results import Result
from bte_storage.views import Views


@dataclass(frozen=True)
class Job:
    study: Study
    record: StudyRecord

    @property
    def config(self) -> PipelineConfig:
        return self.record.config

    @property
    def game(self) -> Game:
        return GAMES[self.config.game]

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Each (teammate, partner), in the order of the encoder's classes."""
        return list(product(self.config.names, self.config.names))

    @property
    def lacking_a_best_response(self) -> list[str]:
        return sorted(set(self.config.names) - self.record.policies["best_responses"].keys())

    def result(self, stage: str) -> Result:
        return self.study.result(stage, self.record.keys[stage])

    def table(self, view: str) -> pl.LazyFrame:
        return Views(self.study, self.record).frame(view)

    def policy(self, role: Role, name: str) -> Policy:
        if policy := stored_policy(self.study, self.record, role, name):
            return policy
        path = self.study.folder.url(self.study.policy_path(role, name))
        raise InputError(f"{path} is missing or damaged. Restore it, or start over with --replace.")
