"""Numbers and names that an output has and its source lacks."""

import regex

from evaluators.metrics.summarisation import sentences
from evaluators.protocols import ANSWERS, fields_of
from evaluators.scorers import numbers_in

WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*")


def inventions(output: str, text: str) -> set[str]:
    """A name is a capitalised word that does not open a sentence."""
    source = " ".join([text, *(str(v) for name, v in fields_of(text).items() if name != ANSWERS)])
    known = set(WORD.findall(source.casefold()))
    words = (word for sentence in sentences(output) for word in WORD.findall(sentence)[1:])
    names = {w for w in words if len(w) > 1 and w[0].isupper() and w.casefold() not in known}
    return names | {*map(str, set(numbers_in(output)) - set(numbers_in(source)))}
