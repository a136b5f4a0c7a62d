"""The standard attacks. The original text fixes each one's set, so it can be exhausted."""

import hashlib
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import zip_longest
from statistics import fmean
from typing import TYPE_CHECKING, ClassVar, Literal, Protocol, Self

import regex
from pydantic import Field, model_validator

from evaluators.attacks.base import Attack, MaxEdits, Recipe, query_budget
from evaluators.attacks.edits import Edit
from evaluators.attacks.exhaustive import ProductSet
from evaluators.attacks.word_lists import english_stopwords
from evaluators.models.words import WORD, spaced_words
from evaluators.protocols import Record, Text, parts_of

if TYPE_CHECKING:
    from evaluators.attacks.parts.toolkit import Toolkit
    from evaluators.models.victim import Victim

SUITE, SUITE_VERSION = "standard", 1
WORDS_READ = 1_000_000
"""The default budget, in the words of all the texts that are tried for one example."""
KEYBOARDS = (
    ("qwertyuiop", "asdfghjkl", "zxcvbnm"),
    ("йцукенгшщзхъ", "фывапролджэ", "ячсмитьбю"),
    (" ςερτυθιοπ", "ασδφγηξκλ", "ζχψωβνμ"),
    ("  קראטוןםפ", "שדגכעיחלךף", "זסבהנמצתץ"),
    ("ضصثقفغعهخحجد", "شسيبلاتنمكط", "ئءؤر ىةوزظ"),
)
"""Rows of keys. Each row stands half a key to the right of the one above it."""
LOOK_ALIKES = (
    ("acdehijopqsvwxyABCEHIJKMNOPSTXYZ", "асԁеһіјорԛѕνԝхуАВСЕНІЈКМΝОРЅТХҮΖ"),
    ("aikouvABEHIKMNOPTXYZ", "αικουνΑΒΕΗΙΚΜΝΟΡΤΧΥΖ"),
)
"""Latin letters and their doubles, which are Cyrillic for choice. Each may stand for the other."""
INVISIBLE, MARK, FULL_WIDTH = "\u200b", "\u0301", 0xFEE0
LETTER = regex.compile(r"\P{M}\p{M}*")
SHORTEST_FOR_TYPOS, LONGEST_WORD = 4, 64


def _neighbours() -> Iterator[tuple[str, str]]:
    for rows in KEYBOARDS:
        keys = {
            (r, c): key for r, row in enumerate(rows) for c, key in enumerate(row) if key != " "
        }
        for (r, c), key in keys.items():
            around = (
                (r, c - 1),
                (r, c + 1),
                (r - 1, c),
                (r - 1, c + 1),
                (r + 1, c - 1),
                (r + 1, c),
            )
            near = "".join(keys.get(place, "") for place in around)
            yield from ((key.upper(), near.upper()), (key, near))


NEIGHBOURS = dict(_neighbours())
DOUBLES = {
    one: other
    for latin, doubles in LOOK_ALIKES[::-1]
    for pair in zip(latin, doubles, strict=True)
    for one, other in (pair, pair[::-1])
}


class ToolkitOwner(Protocol):
    """An `Attacker`, which makes its toolkit only when asked for it."""

    @property
    def toolkit(self) -> "Toolkit": ...


class ProductAttack(Attack):
    """An attack that lists, for each word of the original text, what may stand there."""

    version = SUITE_VERSION
    own_search_needs = "labels"
    edits_per_word: ClassVar[float | None] = None
    """About so many, for estimates, where listing them needs resources."""

    max_edits: MaxEdits = 1
    search: Literal["worst_case"] = Field(default="worst_case", description="It has no other.")

    @model_validator(mode="after")
    def _check_product(self) -> Self:
        if self.min_similarity is not None or self.keep_polarity:
            raise ValueError(
                f"{self.name} takes neither min_similarity nor keep_polarity: its set is fixed, "
                "so that results can be compared"
            )
        return self

    @abstractmethod
    def options(self, words: list[str], owner: ToolkitOwner) -> Iterable[Iterable[str]]:
        """For each word of a text, what may stand in its place."""

    def edits_of(self, text: str, part: int, owner: ToolkitOwner) -> Iterator[Edit]:
        words = list(WORD.finditer(text))
        for word, options in zip(words, self.options([w[0] for w in words], owner), strict=True):
            yield from (Edit(word.start(), word.end(), option, part) for option in options)

    def facts(self, text: Text, edits: Sequence[Edit], victim: "Victim") -> Record:
        """More for an example's record."""
        return {}

    def texts_of(self, text: Text, owner: ToolkitOwner) -> ProductSet:
        if self.field == "text_pair" and isinstance(text, str):
            raise ValueError("field is text_pair, but the example is a single text.")
        edits = [
            edit
            for part, own in enumerate(parts_of(text))
            if self.field in ("both", ("text", "text_pair")[part])
            for edit in self.edits_of(own, part, owner)
        ]
        share = math.ceil((self.max_words_changed or 0) * word_count(text))
        return ProductSet(text, edits, min(filter(None, (self.max_edits, share)), default=None))

    def budget(self, texts: ProductSet) -> int:
        """Queries, with that for the original. By default they reach every single edit."""
        words = word_count(texts.text)
        usual = max(WORDS_READ // max(words, 1), len(texts.edits) + 1)
        return query_budget(self, words) or usual

    def size_and_budget(self, texts: ProductSet) -> tuple[int, int]:
        """For `plan`: its texts besides the original, and the queries that it may spend."""
        return texts.count(), self.budget(texts)

    def typical_queries(self, texts: Sequence[Text], owner: ToolkitOwner) -> float:
        """For an example like these that it does not break."""
        if self.edits_per_word is None:
            return fmean(min(self.size_and_budget(self.texts_of(text, owner))) for text in texts)
        words = max(1, fmean(map(word_count, texts)))
        singles, depths = self.edits_per_word * words, range(1, min(self.max_edits or 9, 9) + 1)
        budget = query_budget(self, round(words)) or max(WORDS_READ / words, singles)
        return min(budget, sum(singles**depth / math.factorial(depth) for depth in depths))

    def recipe(self, toolkit: "Toolkit") -> Recipe:
        raise TypeError(f"{self.name} is no TextAttack recipe.")


class AnyTypo(ProductAttack):
    """Every typo within a word: a letter dropped, doubled, swapped or struck on a neighbouring key.

    A word needs four letters, and keeps its first and last, so that people can still read it.
    """

    name = "any_typo"

    def options(self, words: list[str], owner: ToolkitOwner) -> Iterable[Iterable[str]]:
        return map(typos, words)


class AnyUnicode(ProductAttack):
    """Every way to disguise a word with Unicode that leaves it readable.

    It gets an invisible character, a look-alike letter, a combining mark, full-width letters, or
    spaces between its letters.
    """

    name = "any_unicode"

    def options(self, words: list[str], owner: ToolkitOwner) -> Iterable[Iterable[str]]:
        return map(disguises, words)


class AnySynonym(ProductAttack):
    """Every swap of a word for one of its first synonyms that has its part of speech.

    The part of speech is the word's in the original text, and WordNet must list the synonym under
    it. Opposites, negations and stopwords are neither replaced nor put in.
    """

    name = "any_synonym"
    uses = frozenset({"synonyms", "tagger", "wordnet"})
    edits_per_word = 2

    max_edits: MaxEdits = 2
    candidates: int = Field(default=8, ge=1, description="Synonyms that are looked at, per word.")

    def options(self, words: list[str], owner: ToolkitOwner) -> Iterable[Iterable[str]]:
        tools = owner.toolkit.restricted_to(self)
        synonyms, tags = tools.synonyms_as(self.candidates), tools.tagger()(tuple(words))
        return map(synonyms, words, tags)


STANDARD = AnyTypo, AnySynonym, AnyUnicode


@lru_cache(maxsize=2**14)
def typos(word: str) -> list[str]:
    letters = [m.span() for m in LETTER.finditer(word[:LONGEST_WORD]) if m[0][0] not in "'’"]
    found = []
    inner = letters[1:-1] if len(letters) >= SHORTEST_FOR_TYPOS else []
    for (start, end), following in zip_longest(inner, inner[1:]):
        before, letter, after = word[:start], word[start:end], word[end:]
        found += [before + new + after for new in ("", 2 * letter, *NEIGHBOURS.get(letter, ""))]
        if following and following[0] == end:
            found.append(before + word[end : following[1]] + letter + word[following[1] :])
    return found


@lru_cache(maxsize=2**14)
def disguises(word: str) -> list[str]:
    letters = list(LETTER.finditer(word[:LONGEST_WORD]))
    wide = "".join(chr(ord(c) + FULL_WIDTH) if c.isascii() and c.isalpha() else c for c in word)
    found = [wide, " ".join(LETTER.findall(word))]
    for letter in letters:
        before, own, after = word[: letter.start()], letter[0], word[letter.end() :]
        forms = [own + INVISIBLE] if after or not before else []
        if own[0].isalpha():
            forms += [own + MARK, DOUBLES.get(own[0], own[0]) + own[1:]]
        found += [before + form + after for form in forms]
    return found


def word_count(text: Text) -> int:
    return sum(len(spaced_words(part)) for part in parts_of(text))


def lists_hash(resources: Mapping[str, str]) -> str:
    """Of the suite's own tables, and of the resources that are named here by their content."""
    lists = (
        sorted(NEIGHBOURS.items()),
        sorted(DOUBLES.items()),
        sorted(english_stopwords()),
        sorted(resources.items()),
    )
    return hashlib.sha256(ascii(lists).encode()).hexdigest()[:8]
