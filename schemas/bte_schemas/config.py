"""The keys of a pipeline file."""

from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from bte_schemas.names import check_teammate_name

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)

REPORTED_SPLITS: tuple[Split, ...] = ("train", "test")

MAX_TEAMMATES = 128
MAX_EPISODES_PER_PAIR = 10_000_000


def _whole(value: Any) -> Any:
    """YAML reads `1e6` as a float."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Count = Annotated[int, BeforeValidator(_whole)]
EpisodeCount = Annotated[Count, Field(gt=0, le=MAX_EPISODES_PER_PAIR)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Learn(Section):
    """How the `population` stage makes a teammate."""

    method: Literal["self_play", "brdiv"]
    seed: int = Field(default=0, ge=0, lt=2**63)
    steps: Count = Field(default=2_000_000, gt=0, le=10**10)
    snapshot: float = Field(default=1.0, gt=0, le=1)
    """The share of training after which it is taken."""
    members: int = Field(default=3, ge=2, le=16)
    member: int = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _member_exists(self) -> "Learn":
        if self.member >= (self.members if self.method == "brdiv" else 1):
            raise ValueError("member counts from 0 to members - 1, and only with method brdiv")
        return self


class Teammate(Section):
    name: Annotated[str, AfterValidator(check_teammate_name)]
    policy: str | None = None
    """A known policy's name, a `.safetensors` file or `module:function`. By default, `name`."""
    learn: Learn | None = None
    best_response: str | None = None
    """Likewise. By default the bundled one, or else one that the `population` stage trains."""

    @model_validator(mode="before")
    @classmethod
    def _from_bare_name(cls, value: Any) -> Any:
        return value if isinstance(value, dict | Teammate) else {"name": value}

    @model_validator(mode="after")
    def _one_source(self) -> "Teammate":
        if self.policy and self.learn:
            raise ValueError("it has both `policy` and `learn`. Keep one")
        return self


class JaxAht(Section):
    settings: str
    best_responses: str
    task: str
    root: str = "."
    remap: dict[str, str] = {}
    always_sample: bool = False


class Population(Section):
    steps: Count | None = Field(default=None, gt=0, le=10**10)
    bundled: bool = True


class EpisodeCounts(Section):
    train: EpisodeCount = 500
    val: EpisodeCount = 50
    test: EpisodeCount = 100

    def of(self, split: Split) -> int:
        return int(getattr(self, split))


class Train(Section):
    """A key left as None takes the recipe's value."""

    recipe: Literal["fast", "paper", "imported"] = "fast"
    epochs: int | None = Field(default=None, gt=0, le=100_000)
    max_steps: int | None = Field(default=None, gt=0)
    workers: int = Field(default=1, gt=0, le=64)


class Embed(Section):
    perplexity: float = Field(default=30.0, ge=1, le=1000)
    max_points: int = Field(default=5000, ge=MAX_TEAMMATES, le=1_000_000)


class PipelineConfig(Section):
    game: str = "lbf_7x7"
    seed: int = Field(default=0, ge=0, lt=2**63)
    teammates: list[Teammate] = Field(min_length=1, max_length=MAX_TEAMMATES)
    jaxaht: JaxAht | None = None
    code: str = "."
    gpus: int | None = Field(default=None, ge=0, le=100_000)
    population: Population = Population()
    episodes: EpisodeCounts = EpisodeCounts()
    train: Train = Train()
    embed: Embed = Embed()

    @field_validator("teammates")
    @classmethod
    def _distinct(cls, teammates: list[Teammate]) -> list[Teammate]:
        seen: set[str] = set()
        for teammate in teammates:
            if teammate.name in seen:
                raise ValueError(f"{teammate.name!r} is listed twice. Remove or rename one")
            seen.add(teammate.name)
        return teammates

    @property
    def names(self) -> list[str]:
        """Sorted, so that the order of the roster changes no result."""
        return sorted(teammate.name for teammate in self.teammates)
