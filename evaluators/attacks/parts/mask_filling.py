"""Edits that a masked language model proposes: those of BAE, CLARE and BERT-Attack.

The candidates are those of TextAttack's classes, which pad every text to 512 tokens.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from textattack.shared import AttackedText
from textattack.shared.utils import check_if_punctuations, check_if_subword, strip_BPE_artifacts
from textattack.transformations import Transformation, WordInsertion, WordSwap
from textattack.transformations.word_merges.word_merge_masked_lm import find_merge_index

from evaluators.attacks.parts.constraints import Tagger
from evaluators.attacks.parts.transformations import split_words
from evaluators.models.masked_lm import MaskedLM

MAX_COMBINATIONS = 50_000


class MaskFiller:
    """The likeliest words for a text's mask, of probability `min_confidence` or more."""

    def __init__(self, model: MaskedLM, candidates: int, min_confidence: float) -> None:
        self._model, self._candidates, self._min_confidence = model, candidates, min_confidence
        self.mask: str = model.tokenizer.mask_token

    def __call__(self, masked_text: str, replaced: str) -> list[str]:
        words = (token.strip("Ġ") for token in self._tokens(masked_text))
        return [word for word in words if word != replaced and re.search("[a-zA-Z]", word)]

    def _tokens(self, masked_text: str) -> list[str]:
        model, style = self._model, self._model.word_piece_style
        ids = model.token_ids(masked_text)
        if model.tokenizer.mask_token_id not in ids:  # past the truncation
            return []
        position = ids.index(model.tokenizer.mask_token_id)
        count = 2 * self._candidates
        while True:  # punctuation is passed over, so the number of tokens needed is not known
            likeliest = model.probabilities(ids, position, count)
            likely = [token for token, p in likeliest if p >= self._min_confidence]
            stripped = (
                strip_BPE_artifacts(t, style) if check_if_subword(t, style, position == 1) else t
                for t in likely
            )
            words = [w for w in stripped if len(split_words(w)) == 1]
            words = [w for w in words if not check_if_punctuations(w)]
            if len(words) >= self._candidates or len(likely) < count:
                return words[: self._candidates]
            count *= 4


class MaskedSwap(WordSwap):
    def __init__(self, fill: MaskFiller) -> None:
        super().__init__()
        self._fill = fill

    def _get_transformations(
        self, text: AttackedText, indices: Iterable[int]
    ) -> list[AttackedText]:
        fill = self._fill
        return [
            text.replace_word_at_index(index, word)
            for index in indices
            for word in fill(text.replace_word_at_index(index, fill.mask).text, text.words[index])
        ]


class MaskedInsertion(WordInsertion):
    def __init__(self, fill: MaskFiller) -> None:
        self._fill = fill

    def _get_transformations(
        self, text: AttackedText, indices: Iterable[int]
    ) -> list[AttackedText]:
        fill, insert = self._fill, text.insert_text_before_word_index
        return [
            insert(index, word)
            for index in indices
            for word in fill(_first_to_last_word(insert(index, fill.mask)), text.words[index])
        ]


class MaskedMerge(Transformation):
    """Two words that make a phrase, such as an adjective and a noun, become one."""

    def __init__(self, fill: MaskFiller, tagger: Tagger) -> None:
        self._fill, self._tagger = fill, tagger

    def _get_transformations(
        self, text: AttackedText, indices: Iterable[int]
    ) -> list[AttackedText]:
        # TextAttack ignores the indices here, and so would edit the protected text of a pair.
        allowed, merged = set(indices), []
        for index in find_merge_index(self._tagger(tuple(text.words))):
            if {index, index + 1} <= allowed:
                masked = text.replace_words_at_indices([index, index + 1], [self._fill.mask, ""])
                shorter = text.delete_word_at_index(index + 1)
                words = self._fill(_first_to_last_word(masked), text.words[index])
                merged += [shorter.replace_word_at_index(index, word) for word in words]
        return merged


def _first_to_last_word(text: AttackedText) -> str:
    """As in TextAttack. A mask at either end loses a bracket, and so gets no candidates."""
    return text.text_window_around_index(0, float("inf"))


class MaskedLMSwap(WordSwap):
    def __init__(self, model: MaskedLM, candidates: int) -> None:
        super().__init__()
        self._model, self._candidates = model, candidates

    def _get_transformations(
        self, text: AttackedText, indices: Iterable[int]
    ) -> list[AttackedText]:
        return [
            text.replace_word_at_index(index, word)
            for index in indices
            for word in (suggestion.strip("Ġ") for suggestion in self._suggestions(text, index))
            if word != text.words[index]
        ]

    def _suggestions(self, text: AttackedText, index: int) -> list[str]:
        model, tokenizer = self._model, self._model.tokenizer
        masked = model.token_ids(text.replace_word_at_index(index, tokenizer.mask_token).text)
        if tokenizer.mask_token_id not in masked:  # past the truncation
            return []
        ids = model.token_ids(text.text)
        start = masked.index(tokenizer.mask_token_id)
        pieces = len(tokenizer.encode(text.words[index], add_special_tokens=False))
        positions = range(start, min(start + pieces, len(ids)))
        if not positions:
            return []
        likeliest = model.likeliest(ids, positions, self._candidates)
        if len(likeliest) > 1:
            return first_whole_words(likeliest, self._candidates)
        return [
            token
            for token in likeliest[0]
            if len(split_words(token)) == 1
            and not check_if_subword(token, model.word_piece_style, index == 0)
        ]


def first_whole_words(choices: Sequence[Sequence[str]], count: int) -> list[str]:
    """The first `count` combinations of one piece per position that spell one word.

    TextAttack scores all combinations, discards the scores and keeps these.
    """

    def combinations() -> Iterator[str | None]:
        stack = [("", 0)]
        while stack:
            joined, depth = stack.pop()
            word = joined.replace("##", "")
            words = len(split_words(word))
            yield word if depth == len(choices) and words == 1 else None
            # Further pieces cannot join two words again, except in Chinese.
            if depth < len(choices) and (words < 2 or not word.isascii()):
                stack += [(joined + piece, depth + 1) for piece in reversed(choices[depth])]

    return list(islice(filter(None, islice(combinations(), MAX_COMBINATIONS)), count))
