"""A defence of your own. Name this file under `plugins:`, and write `defence: spell_corrector` in a
method's entry."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import Field
from rapidfuzz import process
from rapidfuzz.distance import OSA

from evaluators import Defence, Victim


class SpellCorrector(Defence):
    """Before the model reads a text, replace each unknown word by the nearest known one."""

    name = "spell_corrector"
    deterministic = True
    paths = frozenset({"dictionary"})

    dictionary: str | None = Field(
        default=None, description="A file of words, commonest first; the tokenizer's if not set."
    )
    max_distance: int = Field(default=1, ge=1, description="In characters; a swap counts as one.")
    shortest: int = Field(default=3, ge=1, description="Shorter words stay as they are.")

    def wrap(self, classifier: Any) -> "Corrected":
        return Corrected(classifier, self.known_words(classifier), self)

    def known_words(self, classifier: Any) -> list[str]:
        if self.dictionary:
            words = Path(self.dictionary).read_text(encoding="utf-8-sig").split()
        elif getattr(classifier, "tokenizer", None) is not None:
            ids = sorted(classifier.tokenizer.get_vocab().values())
            words = classifier.tokenizer.batch_decode([[token] for token in ids])
        else:
            raise ValueError(
                "This model has no tokenizer, so spell_corrector needs a `dictionary`."
            )
        return list(dict.fromkeys(w.strip().lower() for w in words if w.strip().isalpha()))


class Corrected:
    def __init__(self, classifier: Any, words: list[str], settings: SpellCorrector) -> None:
        self._model = Victim(classifier)  # for its cache and its faster forward pass
        self._words, self._known, self._settings = words, set(words), settings
        self._nearest = lru_cache(2**16)(self._find_nearest)

    def logits(self, texts: Sequence[Any]) -> Any:
        return self._model.logits([self.correct(text) for text in texts])

    def correct(self, text: Any) -> Any:
        if not isinstance(text, str):
            return tuple(map(self.correct, text))
        return re.sub(r"\w+", lambda match: self._nearest(match[0]), text)

    def _find_nearest(self, word: str) -> str:
        if word.lower() in self._known or word.isdigit() or len(word) < self._settings.shortest:
            return word
        match = process.extractOne(
            word.lower(), self._words, scorer=OSA.distance, score_cutoff=self._settings.max_distance
        )
        if match is None:
            return word
        return match[0].capitalize() if word[0].isupper() else match[0]
