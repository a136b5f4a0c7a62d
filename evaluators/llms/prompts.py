"""Putting a user's text into a prompt."""

import re
from collections.abc import Sequence

from evaluators.protocols import Text

FIELDS = ("{text}", "{text_pair}")
PLACEHOLDER = re.compile(r"(\{text\}|\{text_pair\})")


class Prompt:
    """Only `{text}` and `{text_pair}` are filled in. All other braces are ordinary characters."""

    def __init__(self, template: str) -> None:
        if FIELDS[0] not in template:
            raise ValueError("the prompt needs {text} where the input goes")
        self.parts = PLACEHOLDER.split(template)
        """Fixed text at the even positions, and placeholders between."""
        self.takes_pairs = FIELDS[1] in template

    def fields(self, text: Text) -> list[str]:
        fields = [text] if isinstance(text, str) else list(text)
        if self.takes_pairs and len(fields) == 1:
            raise ValueError("The prompt has {text_pair}, and the input is a single text.")
        if len(fields) > 1 and not self.takes_pairs:
            raise ValueError("The input is a pair of texts, and the prompt has no {text_pair}.")
        return fields

    def filled_parts(self, fields: Sequence[str]) -> list[str]:
        return [fields[FIELDS.index(p)] if n % 2 else p for n, p in enumerate(self.parts)]

    def fill(self, fields: Sequence[str]) -> str:
        return "".join(self.filled_parts(fields))


def shortened(fields: Sequence[str], ends: Sequence[Sequence[int]], limit: int) -> list[str]:
    """The fields with at most `limit` units together, cutting the longer one first.

    `ends` has, for each field, the offset at which each of its tokens or words ends.
    """
    kept = [len(offsets) for offsets in ends]
    if sum(kept) <= limit:
        return list(fields)
    room = limit
    for place, index in enumerate(sorted(range(len(kept)), key=kept.__getitem__)):
        kept[index] = min(kept[index], room // (len(kept) - place))
        room -= kept[index]
    return [
        field if count == len(offsets) else field[: offsets[count - 1] if count else 0]
        for field, offsets, count in zip(fields, ends, kept, strict=True)
    ]


def first_words(fields: Sequence[str], limit: int | None) -> list[str]:
    ends = [[word.end() for word in re.finditer(r"\S+", field)] for field in fields]
    return shortened(fields, ends, limit) if limit else list(fields)
