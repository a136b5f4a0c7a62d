"""ROUGE-L and ROUGE-Lsum, by rouge-score, without stemming."""

import re
import unicodedata
from functools import cache
from itertools import groupby
from typing import Any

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
    letters = [character for character in reference if character.isalpha()]
    is_latin = 2 * sum(map(str.isascii, letters)) >= len(letters)
    scores = _scorer(is_latin).score(*("\n".join(sentences(t)) for t in (reference, summary)))
    return {"rouge_l": scores["rougeL"].fmeasure, "rouge_lsum": scores["rougeLsum"].fmeasure}


class AnyScript:
    """rouge-score's own tokenizer keeps only a-z and digits, so it finds no word in Cyrillic."""

    def tokenize(self, text: str) -> list[str]:
        spaced = re.sub("([\u3040-\u30ff\u4e00-\u9fff])", r" \1 ", text.casefold())
        runs = groupby(spaced, lambda character: unicodedata.category(character)[0] in "LMN")
        return ["".join(run) for is_word, run in runs if is_word]


@cache
def _scorer(is_latin: bool) -> Any:
    from rouge_score import rouge_scorer, tokenizers

    tokenizer = tokenizers.DefaultTokenizer(use_stemmer=False) if is_latin else AnyScript()
    return rouge_scorer.RougeScorer(["rougeL", "rougeLsum"], tokenizer=tokenizer)
