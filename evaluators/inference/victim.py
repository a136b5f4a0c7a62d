"""The model under evaluation, behind a cache of logits keyed by token ids."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evaluators.inference.layouts import Layout, layout_of
from evaluators.inference.linear import FrozenLinear, pad_rows
from evaluators.inference.packed import PackedEncoder, Tokens
from evaluators.inference.shared_model import SharedModel
from evaluators.protocols import Classifier, Text, TransformerClassifier

CACHED_LOGITS = 20_000
PROBES: tuple[list[Text], ...] = (
    ["a short one", "and a rather longer sentence, to compare it with"],
    [("is this a pair?", "It is.")],
)


class PackedClassifier:
    def __init__(self, model: Any, layout: Layout) -> None:
        self._encoder = PackedEncoder(model, layout)
        self._activation = layout.classifier_activation
        self._dense, self._out = (
            FrozenLinear(model.get_submodule(path)) for path in layout.classifier_parts
        )

    @torch.no_grad()
    def __call__(self, texts: Sequence[Tokens]) -> np.ndarray:
        states = pad_rows(self._encoder.first_states(texts))
        return self._out(self._activation(self._dense(states)))[: len(texts)].cpu().numpy()


class Victim:
    """Any classifier will do; one of the BERT family runs on the packed forward pass."""

    def __init__(self, classifier: Classifier) -> None:
        self.classifier = classifier
        self._temperature = 1.0
        packed = _verified_packed(classifier)
        self.is_packed = packed is not None
        device = getattr(getattr(classifier, "model", None), "device", torch.device("cpu"))
        self.model: SharedModel[Any, np.ndarray] = SharedModel(
            packed or (lambda texts: classifier.logits(texts).detach().float().cpu().numpy()),
            shareable=self.is_packed or device.type != "cpu",
            cache_size=CACHED_LOGITS,
        )

    @classmethod
    def of(cls, classifier: "Classifier | Victim") -> "Victim":
        return classifier if isinstance(classifier, Victim) else cls(classifier)

    def at_temperature(self, temperature: float) -> "Victim":
        """The same model and cache, with its logits divided."""
        other = copy.copy(self)
        other._temperature = temperature
        return other

    def logits(self, texts: Sequence[Text]) -> Tensor:
        inputs = _tokens(self.classifier, texts) if self.is_packed else texts
        logits = np.stack(self.model(inputs))
        if not np.isfinite(logits).all():
            raise ValueError("The model returned logits that are not finite.")
        return torch.from_numpy(logits) / self._temperature


def _tokens(classifier: Any, texts: Sequence[Text]) -> list[Tokens]:
    return [Tokens.of(row) for row in classifier.tokenise(texts)]


def _verified_packed(classifier: Classifier) -> PackedClassifier | None:
    """The packed pass, if it gives the classifier's own logits: a subclass may alter them."""
    if not isinstance(classifier, TransformerClassifier):
        return None
    if not (layout := layout_of(classifier.model)):
        return None
    packed = PackedClassifier(classifier.model, layout)
    for texts in PROBES:
        expected = classifier.logits(texts).detach().cpu().numpy()
        if not np.allclose(packed(_tokens(classifier, texts)), expected, rtol=1e-4, atol=1e-5):
            return None
    return packed
