"""How generated text is scored against its references."""

import re
import unicodedata
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import ClassVar

from evaluators.metrics.summarisation import rouge
from evaluators.models.words import spaced_words
from evaluators.settings import NamedSettings

ARTICLES = re.compile(r"\b(a|an|the)\b")
NUMBER = re.compile(r"(?:(?<!\w)[-−])?(?:\d+(?:,\d{3})*(?:\.\d+)?|\.\d+)")


class Scorer(NamedSettings):
    """A scorer has a `name`, which is that of its metric, and `score`."""

    label: ClassVar[str] = ""
    """What the tables call it, if not its name."""
    is_short: ClassVar[bool] = False
    """For answers to questions. A model is then asked for one, and attacks try to prove it."""

    @abstractmethod
    def score(self, output: str, reference: str) -> float:
        """From 0 to 1, where higher is better."""

    def best(self, output: str, references: Sequence[str]) -> float:
        """Over all the accepted answers."""
        value = max(float(self.score(output, reference)) for reference in references)
        if not 0 <= value <= 1:
            raise ValueError(f"The scorer {self.name} must return 0 to 1, and returned {value}.")
        return value


class RougeL(Scorer):
    """The F1 of the longest common subsequence of words."""

    name = "rouge_l"
    label = "ROUGE-L"

    def score(self, output: str, reference: str) -> float:
        return rouge(reference, output)["rouge_l"]


class ExactMatch(Scorer):
    """Whether the words are the same, apart from case, punctuation and articles, as in SQuAD."""

    name = "exact_match"
    label = "exact match"
    is_short = True

    def score(self, output: str, reference: str) -> float:
        return float(_answer_words(output) == _answer_words(reference))


class F1(Scorer):
    """The F1 of the words in common, apart from case, punctuation and articles, as in SQuAD."""

    name = "f1"
    label = "F1"
    is_short = True

    def score(self, output: str, reference: str) -> float:
        own, right = Counter(_answer_words(output)), Counter(_answer_words(reference))
        return 2 * (own & right).total() / (own + right).total() if own or right else 1


class LastNumber(Scorer):
    """Whether the last number of each has the same value, as in GSM8K."""

    name = "last_number"
    label = "last number"
    is_short = True

    def score(self, output: str, reference: str) -> float:
        own, right = (numbers_in(text)[-1:] for text in (output, reference))
        return float(bool(right) and own == right)


def numbers_in(text: str) -> list[Decimal]:
    return [Decimal(n.replace(",", "").replace("−", "-")) for n in NUMBER.findall(text)]


def _answer_words(text: str) -> list[str]:
    def is_punctuation(character: str) -> bool:
        kind = unicodedata.category(character)[0]
        return kind == "P" or (kind == "S" and character.isascii())

    return spaced_words(
        ARTICLES.sub(" ", "".join(c for c in text.lower() if not is_punctuation(c)))
    )


SCORERS: dict[str, type[Scorer]] = {s.name: s for s in (RougeL, ExactMatch, F1, LastNumber)}
"""Each built-in scorer's class, by the name that a dataset's `score` gives it."""
