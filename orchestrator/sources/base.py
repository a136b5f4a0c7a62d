"""The interface of a model source: an entry under `models` that only the method `none` scores."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Protocol

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from evaluators.protocols import Classifier, Gives, Text

Name = Annotated[str, Field(min_length=1)]
Label = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]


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
    max_length: int
    device: str


class ModelSource(BaseModel):
    """A source is its entry's settings, its `labels`, and `load`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    key: ClassVar[str]
    """The setting that marks an entry as this kind of model."""
    version: ClassVar[int] = 1
    """Raise it when the same settings start to give other answers."""
    not_in_key: ClassVar[frozenset[str]] = frozenset({"display"})
    """Settings that cannot change an answer, or whose files are keyed by their content."""

    display: Name | None = Field(default=None, alias="as")

    @property
    @abstractmethod
    def name(self) -> str:
        """For the tables, unless the entry has `as`."""

    @property
    @abstractmethod
    def classes(self) -> list[str]:
        """The class of each output, in order."""

    @abstractmethod
    def load(self, loading: Loading) -> Classifier:
        """Any object with `logits(texts)`. It may declare what `evaluators.Classifier` lists."""

    def inputs(self, finder: Finder) -> dict[str, Any]:
        return {}

    def identity(self) -> dict[str, Any]:
        """What determines its answers besides its keyed settings and its inputs."""
        return {}

    def gives(self, paths: Callable[[], Mapping[str, Path]], texts: Sequence[Text]) -> Gives:
        """Asked once, at planning. `texts` are from the study, for a source that must try."""
        return "scores"

    def with_absolute_paths(self, resolve: Callable[[str], Path]) -> dict[str, Any]:
        """The settings that must change if the grid is moved to another folder."""
        return {}
