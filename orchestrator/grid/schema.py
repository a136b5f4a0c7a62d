"""The keys of a grid. Methods, attacks and training declare their own settings."""

from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    model_validator,
)

from evaluators import Resources
from evaluators.audit import WORST_CASE_QUERIES
from evaluators.metrics.bertscore import BERTSCORE_MODEL
from evaluators.perturbations import PARAPHRASER
from orchestrator.sources.base import Label, Name, ThresholdSettings
from trainers import Decoding

Item = TypeVar("Item")
OneOrMore = Annotated[list[Item], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]
Block = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]
Column = Name | Annotated[StrictInt, Field(ge=0)]
"""Its name, or its position from 0."""
Columns = Annotated[OneOrMore[Column], Field(min_length=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Split = Literal["train", "validation", "test"]
MAX_CUT_SHARE = 0.8


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelEntry(Section):
    path: Name
    display: Name | None = Field(default=None, alias="as")
    revision: Name | None = None
    labels: list[Label] | None = None
    threshold: ThresholdSettings | None = None
    base: Name | None = None
    allow_pickle: bool = False
    trust_remote_code: bool = False

    @property
    def name(self) -> str:
        return self.path


class DatasetEntry(Section):
    name: Name | None = None
    display: Name | None = Field(default=None, alias="as")
    path: Name | None = None
    config: Name | None = None
    revision: Name | None = None
    splits: dict[Split, Name] | None = None
    text: Columns | None = None
    text_pair: Columns | None = None
    label: Column | None = None
    target: Column | None = None
    references: Literal[False] | None = Field(default=None, description="What `target: null` says.")
    choices: Columns | None = None
    columns: OneOrMore[Name] = Field(default=[], description="Kept besides those of prompts.")
    task: Name | None = None
    score: Name | None = None
    labels: list[Label] | None = None
    first_code: Literal[0, 1] | None = None
    drop_labels: OneOrMore[Label] | None = None
    target_lists: Literal["first", "join", "all"] | None = None
    encoding: Name | None = None
    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    quotes: bool | None = None
    header: StrictBool | None = None
    skip_rows: int = Field(default=0, ge=0)
    sheet: Label | None = None
    keep_repeats: bool = False
    test_share: float | None = Field(default=None, gt=0, le=1)

    @property
    def named_columns(self) -> list[str | int]:
        single = [name for name in (self.label, self.target) if name is not None]
        return [*(self.text or ()), *(self.text_pair or ()), *(self.choices or ()), *single]

    @property
    def by_position(self) -> bool:
        return all(str(name).isdigit() for name in self.named_columns)

    @model_validator(mode="before")
    @classmethod
    def _spell_out(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if "target" in given and given["target"] is None and given.get("label") is None:
            return given | {"references": False}
        return given if given.get("score") in (None, "rouge_l") else {"target_lists": "all"} | given

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if not self.name and not self.path:
            raise ValueError("give a preset's `name`, or a `path`")
        if MAX_CUT_SHARE < (self.test_share or 0) < 1:
            raise ValueError(
                f"test_share should be at most {MAX_CUT_SHARE}, or 1 to score all rows"
            )
        if self.target is not None and (self.label is not None or self.labels or self.text_pair):
            raise ValueError("`target` is for summarisation, which has no label and no text_pair")
        return self


class Certification(Section):
    not_in_key: ClassVar[frozenset[str]] = frozenset({"max_radius"})

    draws: int = Field(default=4000, ge=1, description="Fresh copies per example.")
    alpha: float = Field(default=0.05, gt=0, lt=1, description="The chance of too large a radius.")
    max_radius: int = Field(default=5, ge=1, description="The last radius that is reported.")


class EvaluationSettings(Section):
    examples: int = Field(default=1000, ge=1)
    attacks: OneOrMore[Any] = []
    perturbations: OneOrMore[Any] = []
    bounds: OneOrMore[Any] = []
    custom: OneOrMore[Any] = []
    test_sets: OneOrMore[Any] = []
    transfer_to: OneOrMore[Any] = []
    audit: bool = True
    judge: Name | None = None
    judge_labels: list[Label] | None = None
    audit_queries: int = Field(default=WORST_CASE_QUERIES, ge=1)
    transfer_matrix: bool = Field(default=False, description="Try each row's texts on the others.")
    attention_shift: bool = False
    certified: bool | Certification = True
    synonyms: Name = Resources.synonyms
    tagger: Literal["nltk", "textblob"] = Resources.tagger
    encoder: Name = Resources.encoder
    masked_lm: Name = Resources.masked_lm
    paraphraser: Name = PARAPHRASER
    bertscore_model: Name = BERTSCORE_MODEL
    bertscore_layer: int | None = Field(default=None, ge=1)
    bertscore_rescale: bool = False
    allow_pickle: bool = False
    decoding: Decoding = Decoding()
    generations: int | None = Field(
        default=None, ge=1, description="Outputs that an attack may ask for on one example."
    )


class SearchSettings(Section):
    trials: int = Field(default=20, ge=1)
    objective: Name
    sampler: Literal["tpe", "random"] = "tpe"
    seed: Seed = 0
    training_seed: Seed | None = 999_983
    """None of the grid's, or the luck that made a trial win would be reported too."""
    max_clean_drop: float = Field(default=0.03, ge=0, le=1)
    min_clean: float | None = Field(default=None, ge=0, le=1)
    reference: Name | None = Field(
        default="finetune", description="The row that sets the floor; null for the `baseline`."
    )
    learning_rate: bool = Field(default=True, description="Search it for every method.")

    is_shared: ClassVar[bool] = True
    """Whether a row may take its settings from the search of another."""

    @property
    def evaluation(self) -> str:
        return self.objective.rpartition("/")[0]

    @property
    def metric(self) -> str:
        return self.objective.rpartition("/")[2]


class VerdictSettings(Section):
    contrasts: list[Annotated[list[Label], Field(min_length=2, max_length=2)]] = Field(
        default=[], description="Pairs of rows to test against each other."
    )
    margin: float | None = Field(default=None, gt=0, le=1)
    max_clean_drop: float | None = Field(default=None, ge=0, le=1)


class Request(Section):
    cpus: float = Field(default=1, gt=0)
    gpus: float | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _check_fractions(self) -> Self:
        if any(amount and amount > 1 and amount % 1 for amount in (self.cpus, self.gpus)):
            raise ValueError("above 1, cpus and gpus must be whole numbers")
        return self


class ResourceSettings(Request):
    workers: int = Field(default=1, ge=1)
    evaluation: Request = Request()
    autoscale: bool = False
    silence_seconds: float = Field(default=1800, gt=0)


class Filter(Section):
    method: OneOrMore[Name] | None = None
    model: OneOrMore[Name] | None = None
    dataset: OneOrMore[Name] | None = None
    seed: OneOrMore[Seed] | None = None

    def matches(self, dataset: Any, model: Any, method: Any, seed: int) -> bool:
        """An entry is picked by its name in the tables, or by its own."""
        entries = {"dataset": dataset, "model": model, "method": method}
        names = {axis: {e.display, e.name} for axis, e in entries.items()} | {"seed": {seed}}
        return all(wanted is None or names[axis] & set(wanted) for axis, wanted in self)


class Check(Section):
    metric: Name = Field(description="An evaluation and its metric, as in deepwordbug/accuracy.")
    at_least: float | None = None
    at_most: float | None = None
    no_worse_than: Label | None = Field(default=None, description="A method or a checkpoint.")
    margin: float | None = Field(
        default=None, gt=0, le=1, description="The loss that `no_worse_than` tolerates."
    )
    where: Filter = Filter()

    @model_validator(mode="after")
    def _check_conditions(self) -> Self:
        if self.margin and not self.no_worse_than:
            raise ValueError("`margin` has no effect without `no_worse_than`")
        if (self.at_least, self.at_most, self.no_worse_than) == (None, None, None):
            raise ValueError("give `at_least`, `at_most` or `no_worse_than`")
        if self.where.seed:
            raise ValueError("a check is on the mean of all seeds, so `where` takes no seed")
        return self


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
    verdict: VerdictSettings | None = None
    plugins: OneOrMore[Name] = []
    training: Block = {}
    evaluation: Block = {}
    resources: Block = {}
    search: SearchSettings | None = None
    checks: OneOrMore[Any] = []
    exclude: OneOrMore[Any] = []
    overrides: OneOrMore[Any] = []
