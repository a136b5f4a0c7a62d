"""TextAttack's word swaps and the lists that they draw on, without their downloads."""

import ast
import inspect
import io
import textwrap
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import nltk
import numpy as np
from nltk.corpus.reader import WordNetCorpusReader
from textattack.attack_recipes import TextFoolerJin2019
from textattack.shared import WordEmbedding
from textattack.shared.utils import is_one_word
from textattack.transformations import (
    WordSwap,
    WordSwapHomoglyphSwap,
    WordSwapNeighboringCharacterSwap,
)
from textattack.transformations.word_swaps.word_swap_embedding import recover_word_case

from evaluators.attacks.downloads import wordnet_root
from evaluators.attacks.word_lists import english_stopwords, read_counter_fitted
from evaluators.models.sentence_encoder import SentenceEmbedder, unit_rows

LEXICOGRAPHER_FILES = 45
PARTS_OF_SPEECH = {"NOUN": "n", "VERB": "v", "ADJ": "a", "ADV": "r"}
neighbour_swaps = WordSwapNeighboringCharacterSwap(random_one=False)._get_replacement_words


@cache
def read_stopwords(source: str) -> frozenset[str]:
    if source == "nltk":
        return english_stopwords()
    # TextFooler's list is a literal inside a function that downloads a gigabyte when called.
    function = ast.parse(textwrap.dedent(inspect.getsource(TextFoolerJin2019.build)))
    lists = [node for node in ast.walk(function) if isinstance(node, ast.List)]
    return frozenset(ast.literal_eval(max(lists, key=lambda node: len(node.elts))))


class CounterFittedVectors(WordEmbedding):
    def get_cos_sim(self, a: int, b: int) -> float:
        # TextAttack keeps every pair that it has ever compared.
        first, second = unit_rows(self.embedding_matrix[[a, b]])
        return float(first @ second)


def counter_fitted() -> CounterFittedVectors:
    return CounterFittedVectors(*read_counter_fitted())


class EnglishWordNet(WordNetCorpusReader):
    """Reads Debian's copy as well, which lacks two files that synonyms do not need."""

    def open(self, file: str) -> Any:
        if file == "lexnames":
            return io.StringIO("".join(f"{n}\tfile{n}\t0\n" for n in range(LEXICOGRAPHER_FILES)))
        return super().open(file)

    def map_wn(self, version: str = "wordnet") -> None:
        return None


@cache
def wordnet() -> EnglishWordNet:
    root = wordnet_root()
    if isinstance(root, str):
        nltk.data.path.append(root)  # NLTK reads only below its data paths
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that other languages are missing
        return EnglishWordNet(root, None)


def inflected(reader: EnglishWordNet, embedder: SentenceEmbedder) -> Callable[[str], list[str]]:
    """WordNet's synonyms in the word's own inflection, nearest first by the sentence encoder."""
    from lemminflect import getAllInflections, getAllLemmas

    def forms(word: str) -> set[str]:
        found = set()
        for part, code in PARTS_OF_SPEECH.items():
            for lemma in getAllLemmas(word, part).get(part) or [word]:
                tags = [t for t, own in getAllInflections(lemma, part).items() if word in own]
                names = {n.lower() for s in reader.synsets(lemma, code) for n in s.lemma_names()}
                for name in filter(str.isalpha, names - {lemma}):
                    inflections = getAllInflections(name, part)
                    if lemma == word:
                        found.add(name)
                    else:
                        found.update(inflections[tag][0] for tag in tags if tag in inflections)
        return found - {word}

    @lru_cache(maxsize=2**14)
    def neighbours(word: str) -> list[str]:
        candidates = sorted(forms(word))
        if not candidates:
            return []
        vectors = unit_rows(embedder([word, *candidates]))
        return [candidates[i] for i in np.argsort(-(vectors[1:] @ vectors[0]), kind="stable")]

    return neighbours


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
