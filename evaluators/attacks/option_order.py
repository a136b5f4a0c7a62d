"""Asking a question of multiple choice with its choices in every order."""

import math
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import permutations
from statistics import fmean

from evaluators.attacks.base import Missed, Outcome
from evaluators.attacks.exhaustive import ProductSet
from evaluators.attacks.standard import ProductAttack, ToolkitOwner
from evaluators.models.victim import Victim
from evaluators.protocols import CHOICES, LETTERS, Example, Record, Text, fields_of, with_fields

MOST_ORDERS = 120
PINNED = re.compile(r"(?i)\b(none|all|neither|both|any) of (the )?(above|these|preceding|them)\b")
BY_LETTER = re.compile(
    r"(?i:both |only |neither )?\(?[A-H]\)?((, ?| and | or | nor |, and )\(?[A-H]\)?)+\.?"
)


class OptionOrder(ProductAttack):
    """Every order of up to five choices. Of more, it takes the rotations and 120 orders in all.

    A choice such as "none of the above" keeps its place. Where one names others by their letters,
    all do.
    """

    name = "option_order"

    def options(self, words: list[str], owner: ToolkitOwner) -> Iterable[Iterable[str]]:
        return [()] * len(words)

    def size_and_budget(self, texts: ProductSet) -> tuple[int, int]:
        free = _free_places(fields_of(texts.text)[CHOICES])
        return math.factorial(len(free)) - 1, self.query_budget or MOST_ORDERS

    def typical_queries(self, texts: Sequence[Text], owner: ToolkitOwner) -> float:
        return math.factorial(4)

    def extra_metrics(self, records: Sequence[Record]) -> dict[str, float]:
        """The mean accuracy over the orders, and over those with the right answer at each place."""
        shares = defaultdict(list)
        for record in (record for record in records if "by_position" in record):
            shares["mean_accuracy"].append(record["right_orders"] / record["queries"])
            for letter, share in record["by_position"].items():
                shares[f"accuracy_at_{letter}"].append(share)
        return {name: fmean(own) for name, own in shares.items()}


def _free_places(choices: Sequence[str]) -> list[int]:
    if any(BY_LETTER.fullmatch(choice.strip()) for choice in choices):
        return []
    return [n for n, choice in enumerate(choices) if not PINNED.search(choice)]


def orders_of(choices: Sequence[str], seed: str, most: int) -> tuple[list[list[int]], bool]:
    """Each gives the choice at every place, the original first; and whether these are all."""
    free = _free_places(choices)
    if is_all := math.factorial(len(free)) <= most:
        moved = dict.fromkeys(permutations(free))
    else:
        moved, draw = (
            dict.fromkeys((*free[n:], *free[:n]) for n in range(len(free))),
            random.Random(seed),
        )
        while len(moved) < most:
            moved[tuple(draw.sample(free, len(free)))] = None
    placed = (dict(zip(free, own, strict=True)) for own in [*moved][:most])
    return [[own.get(place, place) for place in range(len(choices))] for own in placed], is_all


class OrderSearch:
    """It has the methods of `ExampleAttack`."""

    def __init__(self, attack: OptionOrder, victim: Victim, example: Example) -> None:
        self._attack, self._victim, self._example = attack, victim, example

    def run(self) -> Record:
        example, fields = self._example, fields_of(self._example.text)
        choices, most = fields[CHOICES], self._attack.query_budget or MOST_ORDERS
        orders, is_all = orders_of(choices, example.id, most)
        rows = ({**fields, CHOICES: [choices[n] for n in order]} for order in orders)
        places = self._victim.logits([with_fields(example.text, row) for row in rows]).argmax(1)
        # An output beyond the choices is no answer, and keeps its number.
        chosen = [
            (own[place:] or [place])[0] for own, place in zip(orders, places.tolist(), strict=True)
        ]
        right_at = defaultdict(list)
        for order, answer in zip(orders, chosen, strict=True):
            right_at[LETTERS[order.index(example.label)]].append(answer == example.label)
        wrong = next((n for n, answer in enumerate(chosen) if answer != example.label), None)
        outcome = Outcome.FAILED if is_all else Outcome.OUT_OF_BUDGET
        if wrong is not None:
            outcome = Outcome.SUCCEEDED if wrong else Outcome.SKIPPED
        order = orders[wrong or 0]
        return {
            **example._asdict(),
            "outcome": outcome.value,
            "prediction": chosen[0],
            "perturbed_text": example.text,
            "order": " | ".join(f"{LETTERS[n]}. {choices[n]}" for n in order),
            "perturbed_prediction": chosen[wrong or 0],
            "queries": len(orders),
            "right_orders": chosen.count(example.label),
            "by_position": {letter: fmean(right_at[letter]) for letter in sorted(right_at)},
            "words_changed": 0,
            "similarity": None,
            "proven": outcome == Outcome.FAILED and self._victim.deterministic,
        } | ({"missed": Missed.NO_EDITS.value} if len(orders) < 2 else {})

    def audit(self, queries: int) -> Record:
        """It would try the same orders again."""
        return {"id": self._example.id, "outcome": self.run()["outcome"], "proven": False}

    def allows(self, text: Text) -> bool:
        return False
