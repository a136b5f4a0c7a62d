"""TextAttack's texts, and its transformations in a form whose outputs can all be listed."""

import copy
from bisect import bisect_right
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from textattack import transformations as stock
from textattack.shared import AttackedText
from textattack.shared import attacked_text as their_texts
from textattack.shared.utils import words_from_text

from evaluators.attacks.edits import Edit, apply_edits, word_spans
from evaluators.protocols import Span, Text, parts_of

FIELDS = ["text", "text_pair"]
DRAWS_A_LETTER = (stock.WordSwapRandomCharacterInsertion, stock.WordSwapRandomCharacterSubstitution)
DRAWS_A_POSITION = (
    *DRAWS_A_LETTER,
    stock.WordSwapRandomCharacterDeletion,
    stock.WordSwapNeighboringCharacterSwap,
    stock.WordSwapHomoglyphSwap,
    stock.WordSwapQWERTY,
)


def attacked_text(text: Text, **attributes: Any) -> AttackedText:
    return AttackedText(OrderedDict(zip(FIELDS, parts_of(text), strict=False)), attributes)


def editable_parts(field: str) -> tuple[int, ...]:
    return (0, 1) if field == "both" else (FIELDS.index(field),)


def word_at(spans: Sequence[Span], part: int, position: int) -> int:
    """The word that a character belongs to. What lies between words goes with the one before."""
    return max(0, bisect_right(spans, (part, position + 1)) - 1)


class ListedEdits(stock.Transformation):
    """The edits of an `EditAttack`, grouped by word so that TextAttack's searches can use them."""

    def __init__(self, edits: Callable[[Text], Iterable[Edit]], field: str) -> None:
        self._edits, self._parts = edits, editable_parts(field)
        self._last: tuple[Text | None, dict[int, list[Edit]]] = None, {}

    def by_word(self, current: AttackedText) -> dict[int, list[Edit]]:
        text = current.tokenizer_input
        if self._last[0] != text:
            spans, grouped = word_spans(text, current.words), defaultdict(list)
            for edit in self._edits(text):
                if edit.part in self._parts:
                    grouped[word_at(spans, edit.part, edit.start)].append(edit)
            self._last = text, dict(grouped)
        return self._last[1]

    def successor(self, current: AttackedText, text: Text, word: int) -> AttackedText:
        child = attacked_text(text, previous_attacked_text=current, last_transformation=self)
        child.attack_attrs["newly_modified_indices"] = {max(0, min(word, child.num_words - 1))}
        return child

    def __call__(
        self,
        current: AttackedText,
        indices_to_modify: Iterable[int] | None = None,
        return_indices: bool = False,
        **_: Any,
    ) -> Any:
        words = set(self.by_word(current))
        if indices_to_modify is not None:
            words &= set(indices_to_modify)
        return words if return_indices else self._get_transformations(current, sorted(words))

    def _get_transformations(self, current: AttackedText, words: Iterable[int]) -> list[Any]:
        text, edits = current.tokenizer_input, self.by_word(current)
        return [
            self.successor(current, edited, word)
            for word in words
            for edited in dict.fromkeys(apply_edits(text, [edit]) for edit in edits[word])
        ]


def members(transformation: Any) -> list[Any]:
    """The simple transformations inside it. A random typo becomes all that it could draw."""
    if type(transformation) is stock.CompositeTransformation:
        return [member for inner in transformation.transformations for member in members(inner)]
    replacements = getattr(type(transformation), "_get_replacement_words", None)
    kind = next((k for k in DRAWS_A_POSITION if replacements is k._get_replacement_words), None)
    if kind is None:
        return [transformation]
    everywhere = copy.copy(transformation)
    everywhere.random_one = False
    if kind in DRAWS_A_LETTER and type(everywhere)._get_random_letter is kind._get_random_letter:
        everywhere._get_replacement_words = _with_every_letter(copy.copy(everywhere))
    return [everywhere]


def is_context_free(transformation: Any) -> bool:
    """Whether it replaces one word, and what it offers depends on that word alone."""
    kind = type(transformation)
    return (
        kind._get_transformations is stock.WordSwap._get_transformations
        and kind.__call__ is stock.Transformation.__call__
    )


def _with_every_letter(swap: Any) -> Callable[[str], list[str]]:
    def replacements(word: str) -> list[str]:
        words = []
        for letter in dict.fromkeys(swap.letters_to_insert):
            swap._get_random_letter = lambda letter=letter: letter
            words += swap._get_replacement_words(word)
        return words

    return replacements


@lru_cache(maxsize=2**15)
def _words_of_chunk(chunk: str) -> list[str]:
    return words_from_text(chunk)


def split_words(text: str) -> list[str]:
    """The same as `words_from_text`, which treats each run of non-spaces on its own."""
    if text.isascii() and text.isalnum():
        return [text]
    if not text.isascii() and any("\u4e00" <= character <= "\u9fff" for character in text):
        return words_from_text(text)  # Chinese is segmented as a whole
    return [word for chunk in text.split() for word in _words_of_chunk(chunk)]


@contextmanager
def remembered_word_splits() -> Iterator[None]:
    """TextAttack would split every word of a text again for every candidate."""
    previous, their_texts.words_from_text = their_texts.words_from_text, split_words
    try:
        yield
    finally:
        their_texts.words_from_text = previous
