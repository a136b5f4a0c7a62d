"""Every combination of a word-swap attack's edits, tried in turn, with none of our search code.

It holds where a word's swaps do not depend on the other words' swaps: TextFooler without the
sentence encoder.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, islice, product
from typing import Any, NamedTuple

from evaluators import Example, Recipe

BATCH = 128


class Verdict(NamedTuple):
    broken_at: int | None
    """The fewest edits that fool the model, which is 0 if it was wrong already."""
    queries: list[int]
    """Spent up to each number of edits. It stops at the first text that fools the model."""


def swaps_of(text: str, recipe: Recipe) -> list[list[str]]:
    """The text cut into pieces, each with its original spelling first and then its swaps."""
    from textattack.constraints import PreTransformationConstraint
    from textattack.shared import AttackedText

    original, pieces, end = AttackedText(text), [], 0
    before = [c for c in recipe.constraints if isinstance(c, PreTransformationConstraint)]
    for index, word in enumerate(original.words):
        start = text.index(word, end)
        pieces.append([text[end:start]])
        end = start + len(word)
        swapped = recipe.transformation(original, before, indices_to_modify=[index])
        for constraint in recipe.constraints:
            if constraint not in before:
                swapped = constraint.call_many(swapped, original)
        new_words = (new.text[start : len(new.text) - len(text) + end] for new in swapped)
        pieces.append([word, *dict.fromkeys(new_words)])
    return [*pieces, [text[end:]]]


def texts_with(pieces: Sequence[list[str]], edits: int) -> Iterator[str]:
    editable = [place for place, piece in enumerate(pieces) if len(piece) > 1]
    for places in combinations(editable, edits):
        choices = [p[1:] if place in places else p[:1] for place, p in enumerate(pieces)]
        yield from map("".join, product(*choices))


def brute_force(
    logits: Callable[[list[str]], Any], example: Example, recipe: Recipe, max_edits: int
) -> Verdict:
    pieces, spent, queries = swaps_of(str(example.text), recipe), 0, list[int]()
    for edits in range(max_edits + 1):
        texts = texts_with(pieces, edits)
        while batch := list(islice(texts, BATCH)):
            wrong = (logits(batch).argmax(1) != example.label).tolist()
            if any(wrong):
                spent += wrong.index(True) + 1
                return Verdict(edits, queries + [spent] * (max_edits + 1 - edits))
            spent += len(batch)
        queries.append(spent)
    return Verdict(None, queries)
