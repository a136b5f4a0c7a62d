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
from orchestrator.sources.base import HubModel, Label, Name, ThresholdSettings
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


class ModelEntry(HubModel, Section):
    display: Name | None = Field(default=None, alias="as", description="Its name in the tables.")
    labels: list[Label] | None = Field(
        default=None,
        description="The dataset's class for each output of a trained head. A head with one "
        "sigmoid output takes two, the class of a low output first.",
    )
    threshold: ThresholdSettings | None = Field(default=None, description="For a guard.")


class DatasetEntry(Section):
    name: Name | None = Field(default=None, description="A preset, or a name for the `path`.")
    display: Name | None = Field(default=None, alias="as", description="Its name in the tables.")
    path: Name | None = Field(default=None, description="A file, a folder or a Hub id.")
    config: Name | None = Field(
        default=None,
        description="Of a Hub repository or a copy of one; or the name of a list in a JSON file.",
    )
    revision: Name | None = Field(default=None, description="Of a Hub repository.")
    splits: dict[Split, Name] | None = Field(
        default=None,
        description="Which file, sheet or Hub split has which role, as in `{test: validation}`.",
    )
    text: Columns | None = Field(
        default=None,
        description="A column, by name in any case or by position from 0. A list is joined with"
        " spaces. Dots lead into nested fields, as in `messages.0.content`.",
    )
    text_pair: Columns | None = Field(
        default=None, description="The column of the second text of a pair."
    )
    label: Column | None = Field(
        default=None,
        description="The column of the class. For choices it holds a position, a letter or the "
        "choice itself.",
    )
    target: Column | None = Field(
        default=None,
        description="The column of the text to write. `null` says that there are no references.",
    )
    references: Literal[False] | None = Field(default=None, description="What `target: null` says.")
    choices: Columns | None = Field(
        default=None, description="A column of lists, or a column for each choice."
    )
    columns: OneOrMore[Name] = Field(default=[], description="Kept besides those of prompts.")
    task: Name | None = Field(
        default=None, description="A plug-in's task. Otherwise the columns decide."
    )
    score: Name | None = Field(
        default=None,
        description="How a target is scored: `rouge_l`, `exact_match`, `f1`, `last_number` or a"
        " plug-in's scorer.",
    )
    labels: list[Label] | None = Field(
        default=None,
        description="Names for the codes. Names that are stored with a file's codes are matched"
        " by name, or else renamed in their order.",
    )
    first_code: Literal[0, 1] | None = Field(
        default=None,
        description="Whether the codes start at 0 or at 1, where those that occur do not tell.",
    )
    drop_labels: OneOrMore[Label] | None = Field(
        default=None,
        description='Leave out the rows with these labels, as in `["-", -1]` for SNLI.',
    )
    target_lists: Literal["first", "join", "all"] | None = Field(
        default=None,
        description="For a target that is a list: `first` takes the first of several "
        "references, which is the default for `rouge_l`; `all` scores by the best "
        "of them; `join` is for the sentences of one.",
    )
    encoding: Name | None = Field(default=None, description="Such as cp1252, where it is in doubt.")
    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = Field(
        default=None, description="Between the fields of a line."
    )
    quotes: bool | None = Field(
        default=None, description="`false` if double quotes never enclose a field."
    )
    header: StrictBool | None = Field(
        default=None, description="Whether the first row names the columns."
    )
    skip_rows: int = Field(default=0, ge=0, description="The lines that stand above the table.")
    sheet: Label | None = Field(default=None, description="Of a workbook that has several.")
    keep_repeats: bool = Field(
        default=False, description="Keep the training rows that repeat a test or validation text."
    )
    test_share: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="Of the rows, where the test split is cut: 0.1 if not set, and at most 0.8."
        " With 1, all rows are scored and nothing trains on them.",
    )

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
    examples: int = Field(
        default=1000, ge=1, description="The size of the sample that is attacked or perturbed."
    )
    attacks: OneOrMore[Any] = Field(
        default=[],
        description="Names or entries. `standard` stands for the three standard attacks.",
    )
    perturbations: OneOrMore[Any] = Field(default=[], description="Names or entries.")
    bounds: OneOrMore[Any] = Field(
        default=[], description="`certificate` or `s2r2`, as names or entries."
    )
    custom: OneOrMore[Any] = Field(default=[], description="Plug-ins' evaluations.")
    test_sets: OneOrMore[Any] = Field(
        default=[], description="Datasets that are scored whole, and never attacked."
    )
    transfer_to: OneOrMore[Any] = Field(
        default=[], description="Datasets on whose test splits each trained cell is evaluated too."
    )
    audit: bool = Field(
        default=True,
        description="Try again what survived the attacks. Without it, no winner is named.",
    )
    judge: Name | None = Field(
        default=None, description="A trained classifier that reads the successful texts."
    )
    judge_labels: list[Label] | None = Field(
        default=None,
        description="The class of each of the judge's outputs, where its names differ.",
    )
    audit_queries: int = Field(
        default=WORST_CASE_QUERIES,
        ge=1,
        description="The budget of the audit's search, for each attack and example.",
    )
    transfer_matrix: bool = Field(default=False, description="Try each row's texts on the others.")
    attention_shift: bool = Field(
        default=False, description="Measure how a perturbation moves a summariser's attention."
    )
    certified: bool | Certification = Field(
        default=True, description="Settings of certified accuracy; `false` leaves it out."
    )
    synonyms: Name = Field(
        default=Resources.synonyms,
        description="`counter-fitted`, `wordnet`, or a JSON file of word → neighbours.",
    )
    tagger: Literal["nltk", "textblob"] = Field(
        default=Resources.tagger, description="`nltk`, which is a download, or `textblob`."
    )
    encoder: Name = Field(
        default=Resources.encoder,
        description="A sentence-transformers model, or `use` with the `use` extra.",
    )
    masked_lm: Name = Field(
        default=Resources.masked_lm, description="A BERT, DistilBERT or RoBERTa."
    )
    paraphraser: Name = Field(default=PARAPHRASER, description="An encoder-decoder.")
    bertscore_model: Name = Field(
        default=BERTSCORE_MODEL, description="The encoder of Self-BERTScore."
    )
    bertscore_layer: int | None = Field(
        default=None, ge=1, description="If not set, bert-score's choice, or else the last."
    )
    bertscore_rescale: bool = Field(default=False, description="Rescale by bert-score's baseline.")
    allow_pickle: bool = Field(
        default=False, description="Load the paraphraser's or BERTScore's pickled weights."
    )
    decoding: Decoding = Field(default=Decoding(), description="How text is generated.")
    generations: int | None = Field(
        default=None, ge=1, description="Outputs that an attack may ask for on one example."
    )


class SearchSettings(Section):
    trials: int = Field(default=20, ge=1, description="For each method, model and dataset.")
    objective: Name = Field(
        description="An evaluation and its metric, such as `all_attacks/accuracy`."
    )
    sampler: Literal["tpe", "random"] = Field(
        default="tpe", description="The first eight trials of `tpe` are a Sobol sequence."
    )
    seed: Seed = Field(default=0, description="The sampler's.")
    training_seed: Seed | None = Field(
        default=999_983,
        description="The seed that trials train with; `null` is the first of `seeds`.",
    )
    """By default none of the grid's, or the luck that made a trial win would be reported too."""
    max_clean_drop: float = Field(
        default=0.03,
        ge=0,
        le=1,
        description="The floor: how far a trial's clean score may fall below the `reference`'s.",
    )
    min_clean: float | None = Field(
        default=None, ge=0, le=1, description="A floor of your own instead; 0 allows anything."
    )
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
    margin: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="The largest difference that does not matter: if not set, 0.02 of accuracy "
        "or 0.01 of ROUGE-L.",
    )
    max_clean_drop: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="A row whose clean score is further below the baseline's cannot win. If not"
        " set, the search's floor, or else 0.03.",
    )


class Request(Section):
    cpus: float = Field(default=1, gt=0, description="For each worker or actor.")
    gpus: float | None = Field(
        default=None,
        ge=0,
        description="If not set, a share of a GPU where there is one. With 0 it sees none.",
    )

    @model_validator(mode="after")
    def _check_fractions(self) -> Self:
        if any(amount and amount > 1 and amount % 1 for amount in (self.cpus, self.gpus)):
            raise ValueError("above 1, cpus and gpus must be whole numbers")
        return self


class ResourceSettings(Request):
    workers: int = Field(default=1, ge=1, description="Train each cell data-parallel on so many.")
    evaluation: Request = Field(
        default=Request(), description="`cpus` and `gpus` for each evaluation actor."
    )
    autoscale: bool = Field(
        default=False, description="Wait for nodes, and do not refuse a request that none can meet."
    )
    silence_seconds: float = Field(
        default=1800,
        gt=0,
        description="A worker that is silent for so long is replaced. Loading a model must fit "
        "in it.",
    )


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
    at_least: float | None = Field(
        default=None, description="A limit on the mean over the seeds. Rates are fractions."
    )
    at_most: float | None = Field(default=None, description="The same, from above.")
    no_worse_than: Label | None = Field(default=None, description="A method or a checkpoint.")
    margin: float | None = Field(
        default=None, gt=0, le=1, description="The loss that `no_worse_than` tolerates."
    )
    where: Filter = Field(
        default=Filter(), description="A filter on `method`, `model` and `dataset`."
    )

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
    name: Name | None = Field(default=None, description="The study's name; if not set, the file's.")
    models: OneOrMore[Any] = Field(
        min_length=1, description="Hub ids, folders, prompted models, endpoints or functions."
    )
    datasets: OneOrMore[Any] = Field(
        min_length=1, description="Presets, files, folders or Hub ids."
    )
    methods: OneOrMore[Any] = Field(
        min_length=1, description="Names, or entries with settings. An entry may name a `defence`."
    )
    seeds: OneOrMore[Seed] = Field(
        default=[0],
        min_length=1,
        description="A seed draws the head, the adapters, the order, dropout and a method's "
        "noise, but never a split or a sample.",
    )
    baseline: Name | None = Field(
        default=None,
        description="The row that the others are compared with; if not set, `finetune`.",
    )
    verdict: VerdictSettings | None = Field(
        default=None, description="Its margin, its clean floor and chosen contrasts."
    )
    plugins: OneOrMore[Name] = Field(
        default=[], description="Python files with components of your own."
    )
    training: Block = Field(
        default={}, description="Settings of the loop, the same for every method."
    )
    evaluation: Block = Field(default={}, description="What is done to each model.")
    resources: Block = Field(default={}, description="What each cell and evaluation actor gets.")
    search: SearchSettings | None = Field(default=None, description="Tune every method first.")
    checks: OneOrMore[Any] = Field(default=[], description="Conditions on the results.")
    exclude: OneOrMore[Any] = Field(
        default=[],
        description="Filters on `method`, `model`, `dataset` and `seed`, each one value or a list.",
    )
    overrides: OneOrMore[Any] = Field(
        default=[],
        description="Applied in order. Each has a `where` filter, and may set `method`, "
        "`training`, `evaluation` and `resources`.",
    )
