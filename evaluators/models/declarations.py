"""What a classifier says about itself, and its answers in one form."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from evaluators.models.classifier import Classifier as TransformersClassifier
from evaluators.protocols import ACCESS, Classifier, Gives, Text

GRADIENT_METHODS = ("token_spans", "token_gradients", "word_vectors")


class Declarations(NamedTuple):
    gives: Gives
    deterministic: bool | None
    classes: int | Sequence[str] | None

    @classmethod
    def of(cls, classifier: Classifier) -> "Declarations":
        gives: Any = declared(classifier, "gives") or "scores"
        return cls(gives, declared(classifier, "deterministic"), declared(classifier, "classes"))

    def check(self, classifier: Classifier) -> None:
        name = type(classifier).__name__
        if not callable(getattr(classifier, "logits", None)):
            raise TypeError(f"A classifier needs a method `logits(texts)`, and {name} has none.")
        if self.gives not in ACCESS:
            raise TypeError(f"{name}.gives is {self.gives!r}; it should be one of {ACCESS}.")
        if self.gives == "gradients" and not all(hasattr(classifier, m) for m in GRADIENT_METHODS):
            raise TypeError(f"To give gradients, {name} needs {', '.join(GRADIENT_METHODS)}.")


def has_plain_logits(classifier: Any) -> bool:
    """Whether `logits` is `trainers.Classifier`'s: not overridden, replaced or wrapped."""
    return getattr(classifier.logits, "__func__", None) is TransformersClassifier.logits and (
        classifier.logits.__self__ is classifier
    )


def declared(classifier: Any, name: str) -> Any:
    """The attribute, or None. What `trainers.Classifier` says holds only for its own `logits`."""
    # Through a method, to find ours behind a wrapper that passes attributes on.
    inner = getattr(getattr(classifier, "token_spans", None), "__self__", None)
    if isinstance(inner, TransformersClassifier) and not has_plain_logits(classifier):
        holders = (
            h for h in (classifier, *type(classifier).__mro__) if h is not TransformersClassifier
        )
        if not any(name in getattr(holder, "__dict__", {}) for holder in holders):
            return None
    return getattr(classifier, name, None)


class CheckedClassifier:
    """A classifier whose answers are checked, and always a float32 tensor of one row per text.

    A label becomes a row with 1 at its class and 0 elsewhere.
    """

    def __init__(self, classifier: Classifier, declarations: Declarations) -> None:
        self.classifier = classifier
        self.tokenizer = getattr(classifier, "tokenizer", None)
        self.deterministic = declarations.deterministic
        self.labels_only, self._classes = declarations.gives == "labels", declarations.classes

    def logits(self, texts: Sequence[Text]) -> Tensor:
        answer = self.classifier.logits(texts)
        if isinstance(answer, Tensor):
            answer = answer.detach().float().cpu().numpy()
        rows = np.asarray(answer)
        if self.labels_only and rows.ndim == 1:
            rows = self._one_hot(rows.tolist())
        if rows.ndim != 2 or len(rows) != len(texts) or rows.shape[1] < 2:
            raise ValueError(
                f"For {len(texts)} texts the model returned an answer of shape {rows.shape}. "
                "Return one row per text with a score for each class, or one class per text and "
                'declare gives = "labels" and `classes`.'
            )
        if self.labels_only:
            rows = np.eye(rows.shape[1])[finite(rows).argmax(1)]
        return torch.from_numpy(rows.astype(np.float32))

    def _one_hot(self, labels: Sequence[Any]) -> np.ndarray:
        if self._classes is None:
            raise ValueError("A classifier that gives labels must declare `classes`.")
        names = range(self._classes) if isinstance(self._classes, int) else list(self._classes)
        indices: dict[Any, int] = {index: index for index in range(len(names))}
        indices |= {name: index for index, name in enumerate(names)}
        for label in labels:
            if label not in indices:
                raise ValueError(f"The model answered {label!r}; its classes are {list(names)}.")
        return np.eye(len(names))[[indices[label] for label in labels]]


def finite(logits: np.ndarray) -> np.ndarray:
    if not np.isfinite(logits).all():
        raise ValueError("The model returned logits that are not finite.")
    return logits
