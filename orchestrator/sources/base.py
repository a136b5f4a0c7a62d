"""The interface of a model source: an entry under `models` that only the method `none` scores."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Protocol, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from evaluators.llms.answers import Answers
from evaluators.models.prompts import Prompt
from evaluators.protocols import Gives, Text
from orchestrator.common.errors import InputError

Name = Annotated[str, Field(min_length=1)]
Label = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
Sampler = Callable[[Sequence[Text]], list[list[float]]]
"""From texts to the probability of each class."""


class Finder(Protocol):
    """Finds what a source rests on. That is keyed by its content, and reaches every node."""

    def path(self, name: str) -> Path:
        """Of a name in the grid."""

    def files(self, folder: Path, names: Sequence[str]) -> Any:
        """Some files and folders within a folder."""

    def pretrained(self, **entry: Any) -> Any:
        """A Hugging Face model, given as under `models`."""


class Loading(NamedTuple):
    paths: Mapping[str, Path]
    """Where each of the source's `inputs` is on this node."""
    gives: Gives
    max_length: int | None
    """None unless the grid sets one."""
    device: str
    heartbeat: Callable[[], None] = lambda: None
    """To be called now and then during long work, or the worker is taken to have hung."""
    secret: str | None = None
    replies: MutableMapping[str, Any] | None = None
    """For a source with a `server`: what is put here is kept in the store."""
    on_failure: Callable[[Exception], None] = lambda _: None
    """For a fault that is no example's. The work under way then fails, and none of it is scored."""
    is_random: bool = False
    """Whether planning saw it give two answers for one text."""
    take_turn: Callable[[], None] = lambda: None
    """To be called before and while asking a `server`. It waits until no other run is asking, and
    brings `replies` up to date."""
    letters: Sequence[str] = ()
    """For multiple choice, those of the longest row's choices."""


class Server(NamedTuple):
    """Only one actor at a time works with an address, so its limits hold for the whole cluster."""

    address: str
    replies: str
    """The key under which the store keeps them."""
    max_requests: int


class Task(NamedTuple):
    """What a cell asks of its model."""

    model: str
    dataset: str
    classes: Sequence[str]
    """Empty for summaries."""
    has_pairs: bool
    generation: Sequence[str]
    """The names of the settings for generating summaries that are not at their defaults."""
    has_choices: bool = False


class ThresholdSettings(BaseModel):
    """The model gives this class wherever its probability passes a threshold."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    label: Label = Field(description="The class that it detects.")
    at: float | None = Field(default=None, gt=0, lt=1, description="The threshold itself.")
    false_alarms: float | None = Field(
        default=None, gt=0, lt=1, description="Or the rate that it is chosen for, on validation."
    )

    @model_validator(mode="after")
    def _check_one(self) -> Self:
        if (self.at is None) == (self.false_alarms is None):
            raise ValueError("give either `at` or `false_alarms`")
        return self


class HubModel(BaseModel):
    """Where a Hugging Face model is, and what may be run to load it."""

    path: Name = Field(description="A Hub id or a folder, of a whole model or of PEFT adapters.")
    revision: Name | None = Field(default=None, description="A branch, tag or commit.")
    base: Name | None = Field(default=None, description="For adapters, where their model now is.")
    allow_pickle: bool = Field(
        default=False, description="Load `pytorch_model.bin`, although a pickle can run code."
    )
    trust_remote_code: bool = Field(
        default=False, description="Run the code that comes with the model."
    )

    @property
    def name(self) -> str:
        return self.path


class ModelSource(BaseModel):
    """A source is its entry's settings, its `labels`, and `load`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    key: ClassVar[str]
    """The setting that marks an entry as this kind of model."""
    version: ClassVar[int] = 1
    """Raise it when the same settings start to give other answers."""
    not_in_key: ClassVar[frozenset[str]] = frozenset({"display", "threshold"})
    """Settings that cannot change an answer, or whose files are keyed by their content."""
    no_answer: ClassVar[str | None] = None
    """The name of one more output after the classes, which says that there was no answer."""
    scores_are_likelihoods: ClassVar[bool] = False
    """Whether its scores are log-probabilities among all that it could have said."""
    length_unit: ClassVar[str] = "tokens"
    """What training.max_length counts."""

    display: Name | None = Field(default=None, alias="as", description="Its name in the tables.")
    threshold: ThresholdSettings | None = Field(
        default=None, exclude_if=lambda given: not given, description="For a guard."
    )

    @property
    @abstractmethod
    def name(self) -> str:
        """For the tables, unless the entry has `as`."""

    @property
    @abstractmethod
    def classes(self) -> list[str]:
        """The class of each output, in order."""

    @abstractmethod
    def load(self, loading: Loading) -> Any:
        """An `evaluators.Classifier`; or for summaries a `Summariser` with `with_decoding`."""

    @property
    def wording(self) -> dict[str, str]:
        """For a model that is asked in words, what it is told."""
        return {}

    @property
    def server(self) -> Server | None:
        return None

    def recheck(self, replies: Mapping[str, Any], secret: str | None) -> str | None:
        """Raise InputError if its server no longer gives these replies. May return a note."""
        return None

    def secret(self) -> str | None:
        """Read on the driver. It travels to the workers with their work, and is never written."""
        return None

    def check(self, task: Task) -> None:
        """Raise InputError if it does not suit the task."""
        if not task.classes:
            raise InputError(
                f"{task.model} is a classifier, and {task.dataset} has summaries. `exclude` the "
                "pair."
            )

    def inputs(self, finder: Finder) -> dict[str, Any]:
        return {}

    def identity(self) -> dict[str, Any]:
        """What determines its answers besides its keyed settings and its inputs."""
        return {}

    def gives(self, paths: Callable[[], Mapping[str, Path]], texts: Sequence[Text]) -> Gives:
        """Asked once, at planning. `texts` are from the study, for a source that must try."""
        return "scores"

    def sampler(self, paths: Callable[[], Mapping[str, Path]], gives: Gives) -> Sampler | None:
        """For a source whose answers can change without its inputs: a way to ask it at planning."""
        return None

    def with_absolute_paths(self, resolve: Callable[[str], Path]) -> dict[str, Any]:
        """The settings that must change if the grid is moved to another folder."""
        return {}


def can_generate(config: Mapping[str, Any]) -> bool:
    """Whether a transformers configuration is that of a model that writes text."""
    heads = config.get("architectures") or ["ForCausalLM"]
    is_decoder = any(head.endswith(("ForCausalLM", "LMHeadModel")) for head in heads)
    also_sees = "text_config" in config and heads[0].endswith("ForConditionalGeneration")
    return is_decoder or also_sees or bool(config.get("is_encoder_decoder"))


def _checked_answers(answers: dict[str, Any]) -> dict[str, list[str]]:
    checked = Answers(answers)
    return dict(zip(checked.classes, checked.words, strict=True))


WORD = {"type": ["string", "integer"]}
WORDS = {"anyOf": [WORD, {"type": "array", "items": WORD}]}
AnswerWords = Annotated[
    dict[Label, Label | list[Label]],
    AfterValidator(_checked_answers),
    WithJsonSchema({"type": "object", "additionalProperties": WORDS}),
]


class AskedSource(ModelSource):
    prompt: str = Field(description="With {text}, and any other column's name. A list is a sweep.")
    system: Name | None = Field(default=None, description="The system message.")
    answers: AnswerWords | None = Field(
        default=None, description="For each class, the word or words that stand for it."
    )

    @field_validator("prompt")
    @classmethod
    def _check_prompt(cls, prompt: str) -> str:
        Prompt(prompt)
        return prompt

    @field_validator("system")
    @classmethod
    def _check_system(cls, system: str | None) -> str | None:
        if system and ("{text}" in system or "{text_pair}" in system):
            raise ValueError("is sent as it is. Put {text} and {text_pair} in `prompt`")
        return system

    @property
    def classes(self) -> list[str]:
        return list(self.answers or ())

    def answers_for(self, loading: Loading) -> Mapping[str, Any]:
        """Empty for a task that writes."""
        return self.answers or {letter: [letter] for letter in loading.letters}

    @property
    def wording(self) -> dict[str, str]:
        return {"prompt": self.prompt} | ({"system": self.system} if self.system else {})

    def check(self, task: Task) -> None:
        if task.has_choices and (self.answers or "{choices}" not in self.prompt):
            raise InputError(
                f"{task.dataset} is multiple choice, so {task.model} needs {{choices}} in its "
                "prompt, and no `answers`: it replies with a letter."
            )
        if not task.classes and self.answers:
            raise InputError(
                f"{task.dataset} has summaries, and `answers` makes {task.model} a classifier. "
                "Leave `answers` out, or `exclude` the pair."
            )
        if task.classes and not (self.answers or task.has_choices):
            example = ", ".join(f"{name}: {name}" for name in task.classes[:3])
            raise InputError(
                f"{task.dataset} has classes, so {task.model} needs `answers`, the words that "
                f"stand for each: {{{example}{', ...' if task.classes[3:] else ''}}}."
            )
        if task.has_pairs != Prompt(self.prompt).takes_pairs:
            rows, has = ("pairs of texts", "no ") if task.has_pairs else ("single texts", "")
            raise InputError(
                f"{task.dataset} has {rows}, and the prompt of {task.model} has {has}"
                "{text_pair}. Change the prompt, or `exclude` the pair."
            )
