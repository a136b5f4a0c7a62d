"""The word lists and models that attacks lean on. They move the results as much as a defence."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

COUNTER_FITTED = "counter-fitted"
WORDNET = "wordnet"


class ResourceError(RuntimeError):
    """A resource is missing or unreadable. The message names the alternatives."""


class ResourceUser(Protocol):
    """What the resources and the toolkit know of an attack."""

    name: ClassVar[str]
    published_similarity: ClassVar[tuple[float, str] | None]

    @property
    def min_similarity(self) -> float | str | None: ...
    def resources_used(self) -> frozenset[str]: ...
    def similarity_constraint(self, toolkit: Any, threshold: float) -> Any: ...


@dataclass(frozen=True)
class Resources:
    """The word lists and models that attacks draw on, as under `evaluation` in a grid."""

    synonyms: str = COUNTER_FITTED
    """`counter-fitted`, `wordnet`, or a JSON file of word → neighbours."""
    tagger: Literal["nltk", "textblob"] = "nltk"
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """A sentence-transformers folder or Hub id, or `use`."""
    masked_lm: str = "google-bert/bert-base-uncased"

    def used_by(self, attack: ResourceUser) -> dict[str, str]:
        """The resources on which this attack's outcomes depend."""
        names = set(attack.resources_used())
        if "synonyms" in names and self.synonyms == WORDNET:
            names.add("encoder")  # it ranks the synonyms
        return {name: "3.0" if name == WORDNET else getattr(self, name) for name in sorted(names)}


def read_synonyms(path: str | Path) -> dict[str, list[str]]:
    """A JSON object of word → neighbours, nearest first. Words are looked up in lower case."""
    form = 'It should look like {"good": ["fine", "great"]}.'
    synonyms: dict[str, list[str]] = {}
    try:
        # As a tuple of pairs, so that a word listed twice is seen.
        entries = json.loads(Path(path).read_bytes(), object_pairs_hook=tuple)
    except (OSError, ValueError, RecursionError) as error:
        raise ResourceError(f"Cannot read the synonyms in {path}: {error}. {form}") from None
    if not isinstance(entries, tuple) or not entries:
        raise ResourceError(f"{path} holds no object of word → neighbours. {form}")
    for word, neighbours in entries:
        if not isinstance(neighbours, list) or not all(isinstance(n, str) for n in neighbours):
            raise ResourceError(f"In {path}, the entry for {word!r} is no list of words. {form}")
        listed = synonyms.setdefault(word.strip().lower(), [])
        listed += [n for n in dict.fromkeys(map(str.strip, neighbours)) if n and n not in listed]
    return synonyms
