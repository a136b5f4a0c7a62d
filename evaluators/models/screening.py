"""Scoring many candidates in bfloat16, and again in float32 where the decision is close."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from evaluators.models.architectures import WIDE
from evaluators.models.hardware import cpu_has_bf16, gpu_has_bf16
from evaluators.models.layouts import EncoderLayout
from evaluators.models.packed import HAS_ONEDNN, PackedClassifier, Tokenised, TokenRows

ALLOWANCE = 0.1
"""How far rounding is taken to move a margin at most, as a share of the largest that the head could
make of that text's features. A share, so that scaled logits need no other allowance."""
STRAINED = 0.5
"""The share of the allowance from which no proof rests on screening."""


def screening_pays(model: Any) -> bool:
    """Whether this is a wide model on a device that multiplies in bfloat16 itself."""
    on_cpu = model.device.type == "cpu"
    is_native = HAS_ONEDNN and cpu_has_bf16() if on_cpu else gpu_has_bf16()
    return is_native and model.config.hidden_size >= WIDE


class ScreeningClassifier:
    """Gives the predictions of `exact`, with scores that are rough far from a decision."""

    def __init__(
        self, model: Any, layout: EncoderLayout, exact: Callable[[Tokenised], np.ndarray]
    ) -> None:
        self._rough, self._exact = PackedClassifier(model, layout, torch.bfloat16), exact
        weight = model.get_submodule(layout.classifier_parts[1]).weight.detach()
        self._widest = float(torch.cdist(weight, weight).max())

    def __call__(self, texts: Tokenised) -> np.ndarray:
        logits, allowances = self.rough(texts)
        second, first = np.sort(logits)[:, -2:].T
        # Written so that a NaN counts as close.
        if len(close := np.flatnonzero(~(first - second > allowances))):
            logits[close] = self._exact(TokenRows.of(texts).take(close))
        return logits

    def rough(self, texts: Tokenised) -> tuple[np.ndarray, np.ndarray]:
        """Each text's logits in bfloat16, and how far a difference between two may be off."""
        features = self._rough.features(texts)
        lengths = features[: len(texts)].norm(dim=1).cpu().numpy()
        return self._rough.logits(features)[: len(texts)], ALLOWANCE * self._widest * lengths

    def errors(self, texts: Tokenised) -> np.ndarray:
        """For each text, the share of its allowance that rounding used."""
        logits, allowances = self.rough(texts)
        return np.ptp(logits - self._exact(texts), axis=1) / allowances
