"""Stopwords and word vectors, for those that need them without TextAttack."""

import pickle
from collections import OrderedDict
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evaluators.attacks import downloads
from evaluators.attacks.resources import ResourceError
from evaluators.models.sentence_encoder import unit_rows

NLTK_DATA = Path(__file__).parent / "nltk_data"
NEIGHBOURS = 50
MIN_COSINE = 0.5  # both as in TextFooler


@cache
def english_stopwords() -> frozenset[str]:
    """NLTK's list, from the copy in this package."""
    return frozenset((NLTK_DATA / "corpora/stopwords/english").read_text().split())


class WordVectors(NamedTuple):
    vectors: np.ndarray
    indices: dict[str, int]
    words: dict[int, str]
    nearest: np.ndarray
    """For each word, the indices of its neighbours. The first is the word itself."""

    def neighbours(self, word: str) -> list[str]:
        if word not in self.indices:
            return []
        others = self.nearest[self.indices[word], 1 : NEIGHBOURS + 1]
        units = unit_rows(self.vectors[[self.indices[word], *others]])
        return [self.words[index] for index in others[units[1:] @ units[0] >= MIN_COSINE]]


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        raise pickle.UnpicklingError(f"it would call {module}.{name}")


def read_counter_fitted() -> WordVectors:
    """TextAttack's files, mapped into memory so that the actors of a node share them."""
    downloads.verify_counter_fitted()
    folder = downloads.counter_fitted_folder()
    try:
        with (folder / "wordlist.pickle").open("rb") as file:
            indices = dict(_PlainData(file).load())
    except (pickle.UnpicklingError, EOFError, TypeError, ValueError) as error:
        raise ResourceError(
            f"{folder / 'wordlist.pickle'} is no plain list of words ({error}). Delete {folder} to "
            "download the vectors again."
        ) from None
    return WordVectors(
        np.load(folder / "paragram.npy", mmap_mode="r"),
        indices,
        {index: word for word, index in indices.items()},
        np.load(folder / "nn.npy", mmap_mode="r"),
    )
