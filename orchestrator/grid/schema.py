"""The keys of a grid. Methods, attacks and training declare their own settings."""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from evaluators import Resources
from trainers import Decoding

Item = TypeVar("Item")
OneOrMore = Annotated[list[Item], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]
Block = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]
Name = Annotated[str, Field(min_length=1)]
Label = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Split = Literal["train", "validation", "test"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelEntry(Section):
    path: Name
    display: Name | None = Field(default=None, alias="as")
    revision: Name | None = None
    labels: list[Label] | None = None
    allow_pickle: bool = False


class DatasetEntry(Section):
    name: Name | None = None
    display: Name | None = Field(default=None, alias="as")
    path: Name | None = None
    config: Name | None = None
    revision: Name | None = None
    splits: dict[Split, Name] | None = None
    text: Label | None = None
    text_pair: Label | None = None
    label: Label | None = None
    target: Label | None = None
    labels: list[Label] | None = None
    encoding: Name | None = None
    quotes: bool | None = None

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if not self.name and not self.path:
            raise ValueError("give a preset's `name`, or a `path`")
        if self.target and (self.label or self.labels or self.text_pair):
            raise ValueError("`target` is for summarisation, which has no label and no text_pair")
        return self


class EvaluationSettings(Section):
    examples: int = Field(default=1000, ge=1)
    attacks: OneOrMore[Any] = []
    synonyms: Name = Resources.synonyms
    tagger: Literal["nltk", "textblob"] = Resources.tagger
    encoder: Name = Resources.encoder
    masked_lm: Name = Resources.masked_lm
    decoding: Decoding = Decoding()


class Request(Section):
    cpus: float = Field(default=1, gt=0)
    gpus: float | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _check_fractions(self) -> Self:
        if any(amount and amount > 1 and amount % 1 for amount in (self.cpus, self.gpus)):
            raise ValueError("above 1, cpus and gpus must be whole numbers")
        return self


class ResourceSettings(Request):
    evaluation: Request = Request()


class Filter(Section):
    method: OneOrMore[Name] | None = None
    model: OneOrMore[Name] | None = None
    dataset: OneOrMore[Name] | None = None
    seed: OneOrMore[Seed] | None = None


class Override(Section):
    where: Filter = Filter()
    method: Block = {}
    training: Block = {}
    evaluation: Block = {}
    resources: Block = {}


class GridFile(Section):
    name: Name | None = None
    models: OneOrMore[Any] = Field(min_length=1)
    datasets: OneOrMore[Any] = Field(min_length=1)
    methods: OneOrMore[Any] = Field(min_length=1)
    seeds: OneOrMore[Seed] = Field(default=[0], min_length=1)
    baseline: Name | None = None
    plugins: OneOrMore[Name] = []
    training: Block = {}
    evaluation: Block = {}
    resources: Block = {}
    exclude: OneOrMore[Any] = []
    overrides: OneOrMore[Any] = []
