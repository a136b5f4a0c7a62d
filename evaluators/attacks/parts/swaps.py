"""TextAttack's word swaps, without their downloads."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from textattack.shared.utils import is_one_word
from textattack.transformations import (
    WordSwap,
    WordSwapHomoglyphSwap,
    WordSwapNeighboringCharacterSwap,
)
from textattack.transformations.word_swaps.word_swap_embedding import recover_word_case

neighbour_swaps = WordSwapNeighboringCharacterSwap(random_one=False)._get_replacement_words


class HomoglyphSwap(WordSwapHomoglyphSwap):
    def __init__(self) -> None:
        # Its last act is to read a file that the wheel lacks, and that swapping does not use.
        with suppress(FileNotFoundError):
            super().__init__()


class ListedSwap(WordSwap):
    """`WordSwapEmbedding` for neighbours that come as a list."""

    def __init__(self, lookup: Callable[[str], Sequence[str] | None], candidates: int) -> None:
        super().__init__()
        self._lookup, self._candidates = lookup, candidates

    def _get_replacement_words(self, word: str) -> list[str]:
        neighbours = self._lookup(word.lower()) or ()
        return [recover_word_case(other, word) for other in neighbours[: self._candidates]]


class WordNetSwap(WordSwap):
    """`WordSwapWordNet` on a reader of our choice."""

    def __init__(self, reader: Any) -> None:
        super().__init__()
        self._reader = reader

    def _get_replacement_words(self, word: str) -> list[str]:
        lemmas = {name for synset in self._reader.synsets(word) for name in synset.lemma_names()}
        return sorted(name for name in lemmas - {word} if "_" not in name and is_one_word(name))

    def in_case_of(self, word: str) -> list[str]:
        others = {name.lower() for name in self._get_replacement_words(word.lower())}
        return [recover_word_case(other, word) for other in sorted(others - {word.lower()})]
