"""The synonyms that a training method borrows."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from evaluators.attacks import downloads
from evaluators.attacks.resources import COUNTER_FITTED, WORDNET, Resources, read_synonyms
from evaluators.attacks.word_lists import english_stopwords, read_counter_fitted
from evaluators.models.sentence_encoder import SentenceEmbedder


def synonym_lookup(resources: Resources, device: str = "cpu") -> Callable[[str], list[str]]:
    """Word → its synonyms in `resources.synonyms`, nearest first. A stopword has none.

    WordNet's are ranked by `resources.encoder`, as for attacks.
    """
    source = resources.synonyms
    for download in downloads.downloads_for({"synonyms": source}):
        download.ensure()
    neighbours: Callable[[str], Sequence[str] | None]
    if source == COUNTER_FITTED:
        neighbours = read_counter_fitted().neighbours
    elif source == WORDNET:
        from evaluators.attacks.parts.swaps import inflected, wordnet

        neighbours = inflected(wordnet(), SentenceEmbedder(resources.encoder, device))
    else:
        neighbours = read_synonyms(source).get

    @lru_cache(maxsize=2**17)
    def lookup(word: str) -> list[str]:
        word = word.lower()
        return [] if word in english_stopwords() else list(neighbours(word) or ())

    return lookup
