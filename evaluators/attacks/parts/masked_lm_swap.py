"""BERT-Attack's candidates: those of TextAttack's `WordSwapMaskedLM`, without its waste."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from textattack.shared import AttackedText
from textattack.shared.utils import check_if_subword
from textattack.transformations import WordSwap

from evaluators.attacks.parts.words import split_words
from evaluators.models.masked_lm import MaskedLM

MAX_COMBINATIONS = 50_000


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
