"""The keys of a pipeline file."""

import re
from contextlib import suppress
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    TypeAdapter,
    field_validator,
    model_serializer,
    model_validator,
)

from bte_schemas.names import check_teammate_name

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)

REPORTED_SPLITS: tuple[Split, ...] = ("train", "test")

BOXNET = "boxnet"
GIVEN = "__python__"
"""The module of an object that came with a call from Python, and has no file."""

MAX_TRIALS = 10_000
MAX_TEAMMATES = 128
MAX_CLASSES = 1024
"""Of an import whose labels form no pairs."""
IMPORTED = "imported"
MAX_EPISODES_PER_PAIR = 10_000_000
MAX_TIME_LIMIT = 10_000
MAX_EGOS = 32
MAX_RUNS = 128


def _whole(value: object) -> object:
    """YAML reads `1e6` as a float."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Count = Annotated[int, BeforeValidator(_whole)]
EpisodeCount = Annotated[Count, Field(gt=0, le=MAX_EPISODES_PER_PAIR)]


def _kinds(annotation: object) -> set[Any]:
    if get_origin(annotation) in (Union, UnionType, Annotated):
        return set().union(*map(_kinds, get_args(annotation)))
    return {annotation} if isinstance(annotation, type) else set()


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _as_people_type_it(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        read = dict(given)
        for key, field in cls.model_fields.items():
            kinds = _kinds(field.annotation)
            if key in read and read[key] is None and NoneType not in kinds:
                del read[key]  # An empty value asks for the default.
            elif isinstance(read.get(key), str) and (plain := kinds & {bool, int, float}):
                with suppress(ValueError):  # As in "3", or in `no`, which YAML 1.2 leaves as text.
                    read[key] = TypeAdapter(plain.pop()).validate_python(read[key].strip())
        return read


class Learn(Section):
    """How the `population` stage makes a teammate."""

    method: Literal["self_play", "brdiv"]
    seed: int = Field(default=0, ge=0, lt=2**63)
    steps: Count = Field(default=2_000_000, gt=0, le=10**10)
    snapshot: float = Field(default=1.0, gt=0, le=1)
    """The share of training after which it is taken."""
    members: int = Field(default=3, ge=2, le=16)
    member: int = Field(default=0, ge=0, lt=16)

    @model_validator(mode="after")
    def _member_exists(self) -> "Learn":
        if self.member >= (self.members if self.method == "brdiv" else 1):
            raise ValueError("member counts from 0 to members - 1, and only with method brdiv")
        return self


def _by_seat(value: object) -> object:
    """A seat's number is read as a key like its name."""
    each = list(value.values()) if isinstance(value, dict) else value
    if not (
        isinstance(value, str | None) or (isinstance(each, list) and {*map(type, each)} == {str})
    ):
        raise ValueError("give a name, a file or a module:function, or one for each seat")
    return {str(seat): item for seat, item in value.items()} if isinstance(value, dict) else value


PolicySource = str | list[str] | dict[str, str]
"""One policy, or one for each seat."""


def sources_in(source: PolicySource | None) -> list[str]:
    if isinstance(source, dict):
        return list(source.values())
    return source if isinstance(source, list) else [source] if source else []


class Teammate(Section):
    """An entry of `teammates` or of `partners`."""

    name: Annotated[str, AfterValidator(check_teammate_name)]
    policy: Annotated[PolicySource | None, BeforeValidator(_by_seat)] = None
    """A known policy's name, a file or `module:function`. By default, `name`."""
    args: dict[str, JsonValue] | None = None
    """The keywords with which the `module:function` of `policy` is called, to make the policy."""
    learn: Learn | None = None
    best_response: Annotated[PolicySource | None, BeforeValidator(_by_seat)] = None
    """Likewise. By default the bundled one, or else one that the `population` stage trains."""

    @model_validator(mode="before")
    @classmethod
    def _from_bare_name(cls, value: object) -> object:
        return value if isinstance(value, dict | Teammate) else {"name": value}

    @model_validator(mode="after")
    def _one_source(self) -> "Teammate":
        if self.policy and self.learn:
            raise ValueError("it has both `policy` and `learn`. Keep one")
        if self.args is not None and not any(
            ":" in s for s in sources_in(self.policy or self.name)
        ):
            raise ValueError("`args` are for a `policy` that is a module:function. Name one")
        return self

    @property
    def sources(self) -> list[str]:
        """Every policy that the entry names."""
        own = None if self.learn else self.policy or self.name
        return [*sources_in(own), *sources_in(self.best_response)]


class TrainingRun(Section):
    """One policy of an ego, which takes the partner's seats."""

    policy: Annotated[PolicySource, BeforeValidator(_by_seat)]
    args: dict[str, JsonValue] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_bare_policy(cls, value: object) -> object:
        return {"policy": value} if isinstance(value, str) else value

    @model_serializer
    def _as_it_is_written(self) -> object:
        bare = isinstance(self.policy, str) and self.args is None
        return self.policy if bare else {"policy": self.policy, "args": self.args}


Egos = dict[
    Annotated[str, AfterValidator(check_teammate_name)],
    Annotated[list[TrainingRun], Field(min_length=1, max_length=MAX_RUNS)],
]


class Evaluate(Section):
    episodes: Count | None = Field(default=None, ge=4, le=10_000)
    """Of each run with each teammate. None keeps the number that the study has."""

    @property
    def count(self) -> int:
        return self.episodes or 128


class JaxAht(Section):
    settings: str
    best_responses: str | None = None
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
    max_steps: int | None = Field(default=None, gt=0, le=10**9)
    workers: int = Field(default=1, gt=0, le=64)
    reads: Literal["actions", "observations"] | None = None
    labels: bool = True

    @model_validator(mode="after")
    def _fits_its_recipe(self) -> "Train":
        if self.recipe != "fast" and (self.reads == "actions" or not self.labels):
            raise ValueError(
                f"the recipe {self.recipe} learns labels from observations. Set train.recipe=fast"
            )
        return self

    def names_classes(self, classes: int) -> bool:
        """Whether the encoder learns who played. One class leaves `fast` nothing to name."""
        return self.labels and (classes > 1 or self.recipe != "fast")


class Embed(Section):
    perplexity: float = Field(default=30.0, ge=1, le=1000)
    max_points: int = Field(default=5000, ge=MAX_TEAMMATES, le=1_000_000)


class BoxNet(Section):
    conditions: list[Annotated[str, AfterValidator(check_teammate_name)]] = Field(
        min_length=1, max_length=MAX_TEAMMATES
    )
    max_steps: int = Field(default=50, gt=0, le=1000)


class Llm(Section):
    url: str
    model: Annotated[str, AfterValidator(check_teammate_name)]
    concurrency: int = Field(default=4, gt=0, le=64)
    max_calls: Count = Field(default=1000, ge=0, le=10**12)
    max_tokens: Count = Field(default=1500, gt=0, le=10**9)
    reasoning_effort: str | None = Field(default=None, pattern=r"^[a-z]{1,20}$")
    temperature: float | None = Field(default=None, ge=0, le=2)
    timeout: float = Field(default=120.0, gt=0, le=86_400)
    retries: int = Field(default=6, ge=0, le=100)

    @field_validator("url")
    @classmethod
    def _holds_no_secret(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("write it as http://HOST:PORT/v1")
        if "@" in parts.netloc or parts.query:
            raise ValueError("it is stored, so it takes no login or query. Set $OPENAI_API_KEY")
        return url


class Similarity(Section):
    model: str | None = "Xenova/all-MiniLM-L6-v2"


class PipelineConfig(Section):
    game: str = "lbf_7x7"
    seed: int = Field(default=0, ge=0, lt=2**63)
    teammates: list[Teammate] = Field(default=[], max_length=MAX_CLASSES)
    partners: Literal["best_responses", "teammates"] | list[Teammate] | None = None
    """None is best responses where the study can have them, and otherwise the teammates."""
    seat: int | str = 0
    time_limit: Count | None = Field(default=None, gt=0, le=MAX_TIME_LIMIT)
    reward: Literal["team", "teammate"] | None = None
    jaxaht: JaxAht | None = None
    code: str = "."
    gpus: int | None = Field(default=None, ge=0, le=100_000)
    population: Population = Population()
    episodes: EpisodeCounts = EpisodeCounts()
    train: Train = Train()
    embed: Embed = Embed()
    egos: Egos | None = Field(default=None, max_length=MAX_EGOS)
    """None keeps those that the study has."""
    evaluate: Evaluate = Evaluate()
    boxnet: BoxNet | None = None
    llm: Llm | None = None
    similarity: Similarity = Similarity()

    @field_validator("partners", mode="before")
    @classmethod
    def _kind_or_list(cls, given: object) -> object:
        if isinstance(given, list) and 0 < len(given) <= MAX_TEAMMATES:
            return TypeAdapter(list[Teammate]).validate_python(given)
        kind = given.strip().lower().replace(" ", "_") if isinstance(given, str) else given
        if kind not in (None, "best_responses", "teammates"):
            raise ValueError(f"write best_responses, teammates or a list of 1 to {MAX_TEAMMATES}")
        return kind

    @field_validator("seat", mode="before")
    @classmethod
    def _number_or_name(cls, given: object) -> object:
        if not (isinstance(given, str) or (type(given) is int and given >= 0)):
            raise ValueError("give a seat's number, counted from 0, or its agent's name")
        return given

    @field_validator("teammates", "partners")
    @classmethod
    def _distinct(cls, teammates: object) -> object:
        seen: set[str] = set()
        for teammate in teammates if isinstance(teammates, list) else ():
            if teammate.name in seen:
                raise ValueError(f"{teammate.name!r} is listed twice. Remove or rename one")
            seen.add(teammate.name)
        return teammates

    @model_validator(mode="after")
    def _fits_its_game(self) -> "PipelineConfig":
        if self.game != BOXNET:
            if not self.teammates:
                raise ValueError("teammates is missing or empty. List at least 1")
            if len(self.teammates) > MAX_TEAMMATES and self.game != IMPORTED:
                raise ValueError(f"teammates should have at most {MAX_TEAMMATES} items")
            for entry in self.fixed_partners:
                if entry.best_response:
                    raise ValueError(f"partner {entry.name!r} can have no best_response. Remove it")
            foreign, remedy = ["boxnet", "llm", "similarity"], "Remove it"
            foreign += [] if ":" in self.game else ["time_limit", "reward"]
        elif not self.boxnet:
            raise ValueError("boxnet.conditions is missing. Start from the boxnet preset")
        elif self.episodes != EpisodeCounts(test=min(self.episodes.test, MAX_TRIALS)):
            raise ValueError(f"boxnet takes episodes.test alone: up to {MAX_TRIALS:,} trials")
        else:
            foreign = ["teammates", "jaxaht", "population", "train", "embed"]
            foreign += ["partners", "seat", "time_limit", "reward", "egos", "evaluate"]
            remedy = "Its keys are boxnet.*, llm.* and episodes.test"
        for key in foreign:
            if getattr(self, key) != PipelineConfig.model_fields[key].default:
                raise ValueError(f"`{key}` does not apply to the game {self.game}. {remedy}")
        return self

    @property
    def fixed_partners(self) -> list[Teammate]:
        return self.partners if isinstance(self.partners, list) else []

    @property
    def sources(self) -> list[str]:
        """The game, and every policy that an entry names."""
        entries = [*self.teammates, *self.fixed_partners]
        return [self.game, *(source for entry in entries for source in entry.sources)]

    @property
    def names(self) -> list[str]:
        """The teammates, or BoxNet's conditions. Sorted, so that their order changes no result."""
        if self.boxnet:
            return sorted(set(self.boxnet.conditions))
        return sorted(teammate.name for teammate in self.teammates)


def is_reference(source: str) -> bool:
    return bool(re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", source))


def is_given(reference: str) -> bool:
    return reference.startswith(f"{GIVEN}:")
