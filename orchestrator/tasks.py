"""What a model is asked to do with a row. The rest of the orchestrator asks only these classes."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

from evaluators.models.loading import base_of, load_generator, load_with_head
from evaluators.settings import NamedSettings
from trainers import (
    ClassificationTask,
    Classifier,
    SummarisationTask,
    Summariser,
    Task,
    TrainingSettings,
)

Output = Literal["label", "target"]


class TaskSpec(NamedSettings):
    """A task is its columns, how its model is trained and loaded, and how it is scored."""

    output: ClassVar[Output]
    """The column with the answer. For a `label` the predictor has `logits(texts)`, and for a
    `target` it has `summarise(texts)`."""
    trainer: ClassVar[type[Task]]
    """What a method's step gets. A method may train the task if its `tasks` has this one's name."""
    scorer: ClassVar[str | None] = None
    """For a `target`, the name of the scorer, unless the dataset's `score` gives another."""
    margin: ClassVar[float] = 0.02
    """Differences within it count as equivalent."""
    noise: ClassVar[tuple[float, float, float]] = 2e-4, 0.05, 0.15
    """Typical variances of a difference: of seeds, examples and both. See docs/verdicts.md."""

    @property
    def writes(self) -> bool:
        return self.output == "target"

    @abstractmethod
    def for_training(
        self, path: Path, labels: Sequence[str], settings: TrainingSettings, **options: Any
    ) -> Task:
        """The pretrained model. The options are the seed, the device, and what may be trusted."""

    @abstractmethod
    def predictor(self, path: Path, target: Any, for_noise: bool, **options: Any) -> Any:
        """A saved model, as the `ModelRef` describes it. `for_noise` keeps its weights apart."""

    @abstractmethod
    def untrained(self, path: Path, labels: Sequence[str], trained: Any, **trust: Any) -> Any:
        """The module that training started from, for a certificate's prior."""


class Classification(TaskSpec):
    """Give a text, or a pair of texts, one of the dataset's classes."""

    name = "classification"
    output = "label"
    trainer = ClassificationTask

    def for_training(
        self, path: Path, labels: Sequence[str], settings: TrainingSettings, **options: Any
    ) -> Task:
        return ClassificationTask.load(path, labels, settings, **options)

    def predictor(self, path: Path, target: Any, for_noise: bool, **options: Any) -> Any:
        return Classifier.load(path, merge=not for_noise, outputs=len(target.labels), **options)

    def untrained(self, path: Path, labels: Sequence[str], trained: Any, **trust: Any) -> Any:
        return load_with_head(path, labels, trained.tokenizer.pad_token_id, **trust)[0]


class MultipleChoice(Classification):
    """Pick one of a row's own choices. The model answers with its letter."""

    name = "multiple_choice"


class Summarisation(TaskSpec):
    """Write a document's summary, or a question's answer."""

    name = "summarisation"
    output = "target"
    trainer = SummarisationTask
    scorer = "rouge_l"
    margin = 0.01
    noise = 1e-5, 0.001, 0.003

    def for_training(
        self, path: Path, labels: Sequence[str], settings: TrainingSettings, **options: Any
    ) -> Task:
        return SummarisationTask.load(path, settings, **options)

    def predictor(self, path: Path, target: Any, for_noise: bool, **options: Any) -> Any:
        # Adapters stay in float32 anyway; in whole weights, bfloat16 would round the noise.
        bf16 = target.bf16 and not (for_noise and base_of(path) is None)
        return Summariser.load(path, instruction=target.instruction, bf16=bf16, **options)

    def untrained(self, path: Path, labels: Sequence[str], trained: Any, **trust: Any) -> Any:
        return load_generator(path, **trust)


TASKS: dict[str, type[TaskSpec]] = {
    task.name: task for task in (Classification, Summarisation, MultipleChoice)
}


def default_task(output: Output) -> str:
    """For a dataset that names none: the first with this column."""
    return next(name for name, task in TASKS.items() if task.output == output)
