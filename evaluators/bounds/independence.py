"""A sign that rows are not independent draws, which a certificate assumes."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from evaluators.protocols import Text


def related_share(texts: Sequence[Text]) -> float:
    """The share of rows with a text that another row repeats, or begins or ends with.

    That finds duplicates, phrases cut from one sentence and questions on one passage. It cannot
    find rows that merely share an author.
    """
    related: set[int] = set()
    for column in zip(*((t,) if isinstance(t, str) else t for t in texts), strict=True):
        spaced = [f" {' '.join(text.casefold().split())} " for text in column]
        related.update(_starts_of_others(spaced), _starts_of_others([t[::-1] for t in spaced]))
    return len(related) / len(texts)


def _starts_of_others(texts: list[str]) -> Iterator[int]:
    for first, second in pairwise(sorted(range(len(texts)), key=texts.__getitem__)):
        if texts[second].startswith(texts[first]):
            yield first
