"""A Python function as the model: from a list of texts to scores, labels, choices or texts."""

import runpy
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, field_validator

from evaluators.llms.completions import LOWEST
from evaluators.models.declarations import CheckedClassifier, Declarations
from evaluators.protocols import CHOICES, LETTERS, Gives, Text, fields_of
from orchestrator.common.errors import InputError, first_line, suggest
from orchestrator.common.global_state import default_torch_settings
from orchestrator.sources.base import Finder, Label, Loading, ModelSource, Name, Sampler, Task

SMALLEST_PROBABILITY = 1e-30
ROUNDING = 0.005
"""How far each probability may be off: two decimals, which covers bfloat16 too."""
TRIAL_TEXTS = ("It is.", "a good and great day", "Why was the train so late, and so bad?")


class FunctionSource(ModelSource):
    key = "function"
    not_in_key: ClassVar = frozenset({"display", "threshold", "function", "files"})

    function: str = Field(description="A file and a name in it, as in my_model.py:predict.")
    labels: list[Label] | None = Field(
        default=None, min_length=2, description="The class of each score, in order."
    )
    files: list[Name] = Field(default=[], description="What it reads or imports, beside its file.")
    deterministic: bool | None = Field(
        default=None, description="True earns a cache and proofs; false, repeated draws."
    )

    @field_validator("function")
    @classmethod
    def _check_form(cls, function: str) -> str:
        file, _, name = function.rpartition(":")
        if not (file.endswith(".py") and name.isidentifier()):
            raise ValueError("should be a Python file and a name in it, as in my_model.py:predict")
        return function

    @property
    def name(self) -> str:
        return f"{Path(self._file).stem}.{self._attribute}"

    @property
    def classes(self) -> list[str]:
        return self.labels or []

    def check(self, task: Task) -> None:
        has_classes = bool(task.classes) and not task.has_choices
        if has_classes and not self.labels:
            raise InputError(
                f"{task.dataset} has classes, so {task.model} needs `labels`: the class of each of "
                f"its scores in order, such as {list(task.classes[:5])}."
            )
        if self.labels and not has_classes:
            raise InputError(
                f"`labels` makes {task.model} a classifier, and {task.dataset} has "
                f"{'choices' if task.classes else 'summaries'}. Leave them out, or `exclude` the "
                "pair."
            )
        if task.generation and not task.classes:
            raise InputError(
                f"a function has no {task.generation[0]}. Unset it for {task.model} under "
                "`overrides`."
            )

    def inputs(self, finder: Finder) -> dict[str, Any]:
        file = finder.path(self._file)
        return {"folder": finder.files(file.parent, [file.name, *self.files])}

    def identity(self) -> dict[str, Any]:
        return {"function": [Path(self._file).name, self._attribute]}

    def gives(self, paths: Callable[[], Mapping[str, Path]], texts: Sequence[Text]) -> Gives:
        predict = self._import(paths()["folder"])
        try:
            if not self.labels:
                return _gives_without_labels(predict, texts)
            answers = _array(predict(list(texts)))
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(
                f"{self.function} fails on a list of {len(texts)} texts: "
                f"{type(error).__name__}: {first_line(error)}"
            ) from None
        if answers.shape == (len(texts), len(self.labels)) and answers.dtype.kind in "fiu":
            return "scores"
        if answers.shape == (len(texts),) and answers.dtype.kind != "f":
            return "labels"
        raise InputError(
            f"{self.function} should return a row of {len(self.labels)} scores for each text, or "
            f"one of {self.labels}. For {len(texts)} texts it returned {answers.tolist()!r:.120}."
        )

    def load(self, loading: Loading) -> Any:
        predict = self._import(loading.paths["folder"])
        model: Any = FunctionWriter(predict)
        if self.labels or loading.letters:
            model = self._classifier(predict, loading.gives, loading.letters)
        model.deterministic = False if loading.is_random else self.deterministic
        return model

    def sampler(self, paths: Callable[[], Mapping[str, Path]], gives: Gives) -> Sampler:
        predict = self._import(paths()["folder"])
        classifier = self._classifier(predict, gives, LETTERS)
        scores = CheckedClassifier(classifier, Declarations.of(classifier))

        def ask(texts: Sequence[Text]) -> list[list[float]]:
            if self.labels or CHOICES in fields_of(texts[0]):
                return scores.logits(texts).softmax(1).tolist()
            return [[zlib.crc32(ascii(own).encode())] for own in predict(list(texts))]

        return ask

    def _classifier(self, predict: Callable[..., Any], gives: Gives, letters: Sequence[str]) -> Any:
        if self.labels:
            return FunctionClassifier(predict, gives, self)
        return FunctionChooser(predict, gives, list(letters))

    def with_absolute_paths(self, resolve: Callable[[str], Path]) -> dict[str, Any]:
        return {"function": f"{resolve(self._file)}:{self._attribute}"}

    @property
    def _file(self) -> str:
        return self.function.rpartition(":")[0]

    @property
    def _attribute(self) -> str:
        return self.function.rpartition(":")[2]

    def _import(self, folder: Path) -> Callable[..., Any]:
        neighbours: dict[str, ModuleType] = {}
        with self._beside(folder, neighbours):
            try:
                with default_torch_settings():
                    names = runpy.run_path(str(folder / Path(self._file).name))
            except (Exception, SystemExit) as error:
                cause = f"{type(error).__name__}: {first_line(error)}"
                raise InputError(f"{self._file}: {cause}") from None
        if not callable(function := names.get(self._attribute)):
            known = (n for n, value in names.items() if callable(value) and n[0] != "_")
            hint = suggest(self._attribute, known)
            raise InputError(f"{self._file} has no function {self._attribute!r}. {hint}")

        def predict(texts: list[Text]) -> Any:
            with self._beside(folder, neighbours):
                return function(texts)

        return predict

    @contextmanager
    def _beside(self, folder: Path, neighbours: dict[str, ModuleType]) -> Iterator[None]:
        """The folder's modules can be imported only within the block, and wait in `neighbours`
        meanwhile: another function may use the same names."""
        sys.path.append(str(folder))
        sys.modules.update(neighbours)
        count, files = len(sys.modules), []
        try:
            yield
        finally:
            sys.path.remove(str(folder))
            for name in [*sys.modules][count:] if len(sys.modules) > count else ():
                file = Path(getattr(sys.modules[name], "__file__", None) or "")
                top = name.partition(".")[0]
                if file == folder / f"{top}.py" or file.is_relative_to(folder / top):
                    neighbours[name] = sys.modules[name]
                    files.append(file.relative_to(folder))
            for name in neighbours:
                sys.modules.pop(name, None)
        if unnamed := [n for n in files if not any(map(n.is_relative_to, self.files))]:
            raise InputError(
                f"{self._file} imports {min(unnamed)}. List that under `files` in the model's "
                "entry, so that it reaches every worker."
            )


class FunctionWriter:
    def __init__(self, predict: Callable[..., Any]) -> None:
        self._predict = predict

    def summarise(self, texts: Sequence[str]) -> list[str]:
        outputs = list(self._predict(list(texts))) if texts else []
        if len(outputs) != len(texts) or not all(isinstance(own, str) for own in outputs):
            raise ValueError(
                f"Without `labels` it should return a string for each text. For {len(texts)} texts "
                f"it returned {outputs!r:.120}."
            )
        return [str(own).strip() for own in outputs]

    def with_decoding(self, decoding: object) -> Self:
        return self

    def is_truncated(self, text: str) -> bool:
        return False

    def tokens_read(self, text: str) -> list[str]:
        return text.split()


class FunctionChooser:
    """The function gets pairs of a question and its choices, and returns indices or scores."""

    def __init__(self, predict: Callable[..., Any], gives: Gives, letters: list[str]) -> None:
        self._predict, self.gives, self.classes = predict, gives, letters

    def logits(self, texts: Sequence[Text]) -> Any:
        questions = _questions(texts)
        rows = np.full((len(texts), len(self.classes)), LOWEST)
        for row, (_, choices), answer in zip(
            rows, questions, self._predict(questions), strict=True
        ):
            own = _array(answer)
            if own.shape == (len(choices),) and self.gives == "scores":
                row[:] = own.min() + LOWEST
                row[: len(choices)] = own
            elif (
                self.gives == "labels"
                and own.dtype.kind in "iu"
                and not own.ndim
                and 0 <= own < len(choices)
            ):
                row[own] = 0
            else:
                raise ValueError(
                    f"It should return an index from 0 or a score for each choice. For "
                    f"{len(choices)} choices it returned {answer!r:.120}."
                )
        return rows.argmax(1) if self.gives == "labels" else rows


def _questions(texts: Sequence[Text]) -> list[tuple[Text, list[str]]]:
    return [(text, list(fields_of(text)[CHOICES])) for text in texts]


def _gives_without_labels(predict: Callable[..., Any], texts: Sequence[Text]) -> Gives:
    if CHOICES not in fields_of(texts[0]):
        FunctionWriter(predict).summarise(texts)  # type: ignore[arg-type]
        return "labels"
    gives: Gives = "scores" if _array(predict(_questions(texts))[0]).ndim else "labels"
    FunctionChooser(predict, gives, list(LETTERS)).logits(texts)
    return gives


class FunctionClassifier:
    def __init__(self, predict: Callable[..., Any], gives: Gives, source: FunctionSource) -> None:
        self._predict, self.gives, self.classes = predict, gives, source.classes
        self.deterministic = source.deterministic
        self._always_probabilities = cache(self._try_other_texts)

    def logits(self, texts: Sequence[Text]) -> Any:
        answers = _array(self._predict(list(texts)))
        if self.gives == "labels":
            # A number is a class's name where one is named so, and otherwise its position.
            return [str(a) if str(a) in self.classes else a for a in answers.tolist()]
        if answers.shape != (len(texts), len(self.classes)):
            raise ValueError(
                f"It should return a row of {len(self.classes)} scores for each text. For "
                f"{len(texts)} texts it returned the shape {answers.shape}."
            )
        scores = answers.astype(float)
        is_probability = _are_probabilities(scores)
        if is_probability.any() and not self._always_probabilities(isinstance(texts[0], str)):
            return scores
        # What rounding has taken from the sum belongs to the classes that it rounded to 0.
        zeros = scores == 0
        lost = (1 - scores.sum(1, keepdims=True)) / zeros.sum(1, keepdims=True).clip(1)
        probabilities = np.where(zeros, lost, scores).clip(SMALLEST_PROBABILITY)
        return np.where(is_probability, np.log(probabilities), scores)

    def _try_other_texts(self, is_single: bool) -> bool:
        """Logits can add up to 1 by chance. Fixed texts decide, so that no batch or order does."""
        texts = [text if is_single else (text, text) for text in TRIAL_TEXTS]
        try:
            return bool(_are_probabilities(_array(self._predict(texts)).astype(float)).all())
        except Exception:  # it may know only the study's own texts
            return True


def _are_probabilities(scores: np.ndarray) -> np.ndarray:
    tolerance = min(ROUNDING * scores.shape[-1], 0.1) + 1e-6
    sums_to_one = np.abs(scores.sum(-1, keepdims=True) - 1) < tolerance
    return sums_to_one & (scores >= 0).all(-1, keepdims=True)


def _array(answers: Any) -> np.ndarray:
    rows = answers.tolist() if hasattr(answers, "tolist") else answers
    try:
        return np.asarray(rows)
    except ValueError:
        raise ValueError("Its rows do not all have the same number of scores.") from None
