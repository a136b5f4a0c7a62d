"""Matching the words that an attack edits to the tokens that a model reads."""

from collections.abc import Sequence

from evaluators.protocols import Span, Text


def tokens_of_words(
    text: Text, words: Sequence[str], spans: Sequence[Span | None], field: int | None
) -> list[list[int]]:
    """For each word, the positions of its tokens. It has none if it was truncated away.

    The words are in reading order: those of one `field`, or with None those of the whole text.
    """
    fields = [text] if isinstance(text, str) else list(text)
    covering: dict[tuple[int, int], list[int]] = {}
    for position, span in enumerate(spans):
        if span is not None:
            for character in range(span[1], span[2]):
                covering.setdefault((span[0], character), []).append(position)
    tokens, current, end = [], field or 0, 0
    for word in words:
        while (start := fields[current].find(word, end)) < 0:
            if field is not None or current + 1 == len(fields):
                raise ValueError(f"The word {word!r} is not in the text, or is out of order.")
            current, end = current + 1, 0
        end = start + len(word)
        tokens.append(
            sorted({p for c in range(start, end) for p in covering.get((current, c), ())})
        )
    return tokens
