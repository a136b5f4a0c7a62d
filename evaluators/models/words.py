"""Which language a text is in, and where its words are if it is written without spaces."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import regex

UNSPACED = r"[[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]&&\p{L}]"
"""The letters of Chinese, Japanese, Thai, Lao, Khmer and Burmese. Without a dictionary, Unicode's
rules take each one, with its marks, for a word."""
WORD_CHARACTER = regex.compile(rf"{UNSPACED}\p{{M}}*", regex.V1)
LETTERS = rf"(?:[[\p{{L}}\p{{Nl}}\p{{No}}]--{UNSPACED}]\p{{M}}*)+"
WORD = regex.compile(rf"{UNSPACED}\p{{M}}*|{LETTERS}(?:['’]{LETTERS})*", regex.V1)
CHUNK = regex.compile(rf"{UNSPACED}\p{{M}}*|[[^\s\x1c-\x1f]--{UNSPACED}]+", regex.V1)
"""What stands between two spaces, or would if the script had them."""
MIN_ENGLISH = 0.002
"""The probability below which a text is taken not to be English. A headline such as "Café opens"
gets little more."""
SAMPLED_TEXTS, SAMPLED_CHARACTERS = 50, 300


def spaced_words(text: str) -> list[str]:
    """As `str.split`, also for scripts without spaces."""
    return CHUNK.findall(text) if is_unspaced(text) else text.split()


def is_unspaced(text: str) -> bool:
    return not text.isascii() and bool(WORD_CHARACTER.search(text))


@lru_cache(maxsize=2**10)
def foreign_language(text: str) -> str | None:
    """Its ISO 639 code, if the text is clearly not English."""
    ranking = _identifier().rank(text[:SAMPLED_CHARACTERS])
    is_foreign = dict(ranking)["en"] < MIN_ENGLISH and any(map(str.isalpha, text))
    return ranking[0][0] if is_foreign else None


def main_foreign_language(texts: Sequence[str]) -> str | None:
    """The commonest one, if most of these texts are clearly not English."""
    found = list(filter(None, map(foreign_language, texts)))
    return max(sorted(set(found)), key=found.count) if 2 * len(found) > len(texts) else None


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
