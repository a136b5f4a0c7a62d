"""Undoing the tricks of Unicode that leave a word readable, and leaving other scripts alone."""

import unicodedata
from collections import Counter
from functools import cache

import regex

from evaluators.models.words import foreign_language

SCRIPTS = {name: regex.compile(rf"\p{{{name}}}") for name in ("Latin", "Cyrillic", "Greek")}
ALPHABETIC = r"[\p{Latin}\p{Cyrillic}\p{Greek}]"
INVISIBLE = regex.compile(rf"(?<={ALPHABETIC}\p{{M}}*)\p{{DI}}+|(?<!\S)\p{{DI}}+(?={ALPHABETIC})")
"""Beside other letters they have a use: they join Persian, part Thai, and combine emoji."""
STYLED = regex.compile(r"[\uff21-\uff3a\uff41-\uff5a\U0001d400-\U0001d6a3]+")
EAST_ASIAN = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
LOOSE_MARKS = regex.compile(r"(?<=[A-Za-z])\p{Mn}+")
SPACED = regex.compile(r"(?<![\w'’])(?:[A-Za-z] (?:['’] )?){2,}[A-Za-z](?![\w'’])")
WORD = regex.compile(rf"{ALPHABETIC}+")


def normalised(text: str) -> str:
    if not text.isascii():
        text = INVISIBLE.sub("", text)
        if not EAST_ASIAN.search(text):  # where full-width letters are usual
            text = STYLED.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)
        main = _script_of(text)
        text = WORD.sub(lambda word: _in_one_script(word[0], main, text), text)
        # English has no accents to lose. Other languages may write theirs as separate marks.
        if (bare := LOOSE_MARKS.sub("", text)) != text and not foreign_language(bare):
            text = bare
    return SPACED.sub(lambda run: run[0].replace(" ", ""), text)


def _in_one_script(word: str, main: str, text: str) -> str:
    """A word of mixed scripts gets one, if it can be written in it so that it looks the same."""
    counts = _counts(word)
    # A Cyrillic word stays if the text has any that could not pass for Latin.
    is_disguised = main == "Latin" and set(counts) == {"Cyrillic"}
    if len(counts) == 1 and not (is_disguised and _written_in("".join(WORD.findall(text)), main)):
        return word
    scripts = sorted({*counts, main}, key=lambda script: (script != main, -counts[script]))
    return next(filter(None, (_written_in(word, script) for script in scripts)), word)


def _written_in(word: str, script: str) -> str | None:
    letters = [_look_alike(letter, script) for letter in word]
    return "".join(letters) if all(letters) else None


@cache
def _look_alike(letter: str, script: str) -> str:
    """From Unicode's list of confusable characters, in the same case; empty if it has none."""
    from confusable_homoglyphs.confusables import confusables_data

    if SCRIPTS[script].match(letter):
        return letter
    near = {own["c"] for own in confusables_data.get(letter, ())}
    near |= {other["c"] for own in near for other in confusables_data.get(own, ())}
    near |= {"k"} if letter == "\N{GREEK SMALL LETTER KAPPA}" else set()  # the list lacks it
    plain = (c for c in near if len(c) == 1 and c.isalpha() and c.isupper() == letter.isupper())
    fitting = [c for c in plain if SCRIPTS[script].match(c) and (script != "Latin" or c.isascii())]
    return min(fitting, default="")


def _counts(text: str) -> Counter[str]:
    return +Counter({name: len(letters.findall(text)) for name, letters in SCRIPTS.items()})


def _script_of(text: str) -> str:
    return max(SCRIPTS, key=_counts(text).__getitem__)
