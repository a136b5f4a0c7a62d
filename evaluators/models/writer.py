"""A model that writes, as the searches see it: they share its batches and its cache."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from evaluators.models.forcing import Forced, Forcer, Pair
from evaluators.models.shared_model import SharedModel
from evaluators.models.summariser import Output, Summariser
from evaluators.models.tokens import token_offsets

CACHED_OUTPUTS = 4096


class Writer:
    """Anything with `summarise` will do. A `trainers.Summariser` can also be forced."""

    def __init__(self, model: Any) -> None:
        is_plain = type(model).summarise is Summariser.summarise
        self._model, self.forcer = model, Forcer(model) if is_plain else None
        self.deterministic = bool(is_plain or getattr(model, "deterministic", False))
        self.write: SharedModel[Any, Output] = SharedModel(
            model.write if is_plain else lambda texts: map(Output, model.summarise(texts)),
            shareable=self.deterministic,
            cache_size=CACHED_OUTPUTS,
        )
        self.force: SharedModel[Pair, Forced] = SharedModel(
            self.forcer or (lambda pairs: ()), shareable=True, cache_size=1
        )

    def input(self, text: str) -> Hashable:
        """What the model gets. Texts with equal inputs have equal outputs."""
        return tuple(self._model.prompter.prompt(text).ids) if self.forcer else text

    def saliency(self, text: str, output: Output, spans: Sequence[tuple[int, int]]) -> np.ndarray:
        """How much the output hangs on each span of the text; 0 for one that is not read."""
        assert self.forcer is not None
        prompter = self._model.prompter
        ids = prompter.prompt(text).ids
        norms = self.forcer.saliency(tuple(ids), output.ids)[prompter.document_span(ids, text)]
        by_character = np.zeros(len(text) + 1)
        for (start, end), norm in zip(
            token_offsets(prompter.tokenizer, text)[1], norms, strict=False
        ):
            by_character[start:end] = norm
        return np.array([by_character[max(start - 1, 0) : end + 1].max() for start, end in spans])
