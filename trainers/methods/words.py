"""Finding a text's words and their synonyms, for the methods that train on other words."""

from collections.abc import Callable

from evaluators.protocols import Text
from trainers.tools import Synonyms

SOURCE = "`wordnet`, `counter-fitted` or a JSON file; evaluation.synonyms if not set."


def synonyms_of(word: str, synonyms: Synonyms, count: int) -> list[str]:
    """The nearest `count`, in the word's own case."""
    others = list(synonyms(word.lower()) or ())[:count]
    if word[0].isupper():
        return [other.upper() if word[1:].isupper() else other.capitalize() for other in others]
    return others


def edit_fields(text: Text, edit: Callable[[str], str]) -> Text:
    return edit(text) if isinstance(text, str) else (edit(text[0]), edit(text[1]))
