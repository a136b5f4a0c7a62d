"""The sources of synonyms."""

import io
import warnings
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import nltk
import numpy as np
from nltk.corpus.reader import WordNetCorpusReader
from textattack.shared import WordEmbedding

from evaluators.attacks.downloads import wordnet_root
from evaluators.attacks.word_lists import read_counter_fitted
from evaluators.models.sentence_encoder import SentenceEmbedder, unit_rows

LEXICOGRAPHER_FILES = 45
PARTS_OF_SPEECH = {"NOUN": "n", "VERB": "v", "ADJ": "a", "ADV": "r"}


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
