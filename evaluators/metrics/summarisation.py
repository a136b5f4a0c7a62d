"""ROUGE-L and ROUGE-Lsum, by rouge-score and without stemming, and their means."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from statistics import fmean
from typing import Any

from evaluators.models.words import foreign_language, is_unspaced, spaced_words
from evaluators.protocols import Record

SENTENCE_END = re.compile(r"""(?:(?<=[.!?])|(?<=[.!?]["'”’)]))\s+|(?<=[。！？])|\n""")
ABBREVIATION = re.compile(
    r"(?:\b(?:Mrs?|Ms|Dr|Prof|St|Jr|Sr|Gen|Sen|Rep|vs|al)|(?<![\w'’])[A-Z]|\.[a-z])\.$"
)


def sentences(text: str) -> list[str]:
    """Ends at a line break or at . ! ?, but not after an initial or a common abbreviation."""
    found: list[str] = []
    for line in text.split("\n"):
        continues = False
        for piece in filter(None, map(str.strip, SENTENCE_END.split(line))):
            found.append(f"{found.pop()} {piece}" if continues else piece)
            continues = bool(ABBREVIATION.search(piece[-8:]))
    return found


def rouge(reference: str, summary: str) -> dict[str, float]:
    """F1. ROUGE-L takes each text as one sequence; ROUGE-Lsum matches sentence by sentence."""
    # On ASCII the two tokenizers agree, so the language need not be known.
    is_english = _is_ascii(reference + summary) or (
        _is_mostly_ascii(reference) and not foreign_language(reference)
    )
    scores = _scorer(is_english).score(*("\n".join(sentences(t)) for t in (reference, summary)))
    return {"rouge_l": scores["rougeL"].fmeasure, "rouge_lsum": scores["rougeLsum"].fmeasure}


def was_misscored(reference: str) -> bool:
    """Whether release 0.1 missed some of its words, or took a whole Thai sentence for one."""
    if _is_ascii(reference):
        return False
    return (
        bool(foreign_language(reference)) if _is_mostly_ascii(reference) else is_unspaced(reference)
    )


def _is_ascii(text: str) -> bool:
    return text.isascii() or all(map(str.isascii, filter(str.isalpha, text)))


def _is_mostly_ascii(text: str) -> bool:
    letters = [character for character in text if character.isalpha()]
    return 2 * sum(map(str.isascii, letters)) >= len(letters)


class AnyScript:
    """rouge-score's own tokenizer keeps only a-z and digits, so it finds no word in Cyrillic."""

    def tokenize(self, text: str) -> list[str]:
        spaced = " ".join(spaced_words(text.casefold()))
        runs = groupby(spaced, lambda character: unicodedata.category(character)[0] in "LMN")
        return ["".join(run) for is_word, run in runs if is_word]


@cache
def _scorer(is_english: bool) -> Any:
    from rouge_score import rouge_scorer, tokenizers

    tokenizer = tokenizers.DefaultTokenizer(use_stemmer=False) if is_english else AnyScript()
    return rouge_scorer.RougeScorer(["rougeL", "rougeLsum"], tokenizer=tokenizer)


def summarisation_metrics(records: Sequence[Record]) -> dict[str, float]:
    """Means over the examples. `lead_3` is the ROUGE-L of each document's first three sentences."""
    return {
        name: fmean(r[name] for r in records) for name in ("rouge_l", "rouge_lsum", "lead_3")
    } | {
        "distinct": len({record["summary"] for record in records}) / len(records),
        "examples": len(records),
        "truncated_documents": sum(record["truncated"] for record in records),
        "empty_documents": sum(record["empty"] for record in records),
    }
