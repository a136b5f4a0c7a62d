"""One standard attack on one example, as a plain record."""

from functools import cached_property

from evaluators.attacks.base import Missed, Outcome
from evaluators.attacks.exhaustive import ExhaustiveSearch, ProductSet
from evaluators.attacks.probe import BudgetSpent, WrongClass
from evaluators.attacks.standard import ProductAttack, ToolkitOwner, word_count
from evaluators.models.victim import Victim
from evaluators.protocols import Example, Record, Text


class ProductSearch:
    """It has the methods of `ExampleAttack`, and needs no TextAttack."""

    def __init__(
        self,
        attack: ProductAttack,
        owner: ToolkitOwner,
        victim: Victim,
        example: Example,
        labels_only: bool = False,
    ) -> None:
        self._attack, self._example, self._labels_only = attack, example, labels_only
        self._victim, self._owner = victim.for_example(example), owner

    @cached_property
    def _texts(self) -> ProductSet:
        return self._attack.texts_of(self._example.text, self._owner)

    def run(self) -> Record:
        return self._search(0)

    def audit(self, queries: int) -> Record:
        """It has had its own budget already, and with no more would take the same steps again."""
        budget = self._attack.budget(self._texts)
        if queries > budget <= self._texts.count():
            return self._search(queries)
        outcome = Outcome.FAILED if self._texts.count() < budget else Outcome.OUT_OF_BUDGET
        return {"id": self._example.id, "outcome": outcome.value, "proven": False}

    def allows(self, text: Text) -> bool:
        return self._texts.holds(text)

    def _search(self, queries: int) -> Record:
        example, victim = self._example, self._victim
        objective = WrongClass(int(example.label))
        logits = victim.logits([example.text]).numpy()
        outcome, final, edits, spent, more = (
            Outcome.SKIPPED,
            example.text,
            0,
            0,
            dict[str, object](),
        )
        if objective.margins(logits)[0] >= 0:
            budget = max(queries, self._attack.budget(self._texts)) - 1
            search = ExhaustiveSearch(
                self._texts, victim, objective, budget, self._attack.screening
            )
            try:
                found = search.run(at_random=self._labels_only)
                outcome = Outcome.FAILED if found is None else Outcome.SUCCEEDED
            except BudgetSpent:
                found, outcome = None, Outcome.OUT_OF_BUDGET
            if found is not None:
                final, edits = self._texts.text_of(found), len(found)
            spent = search.queries
            more = {} if self._texts.edits else {"missed": Missed.NO_EDITS.value}
            more |= self._attack.facts(example.text, self._texts.edits, victim)
        answer = int(victim.logits([final]).argmax()) if edits else int(logits.argmax())
        if victim.forward_passes is not None:
            more["forward_passes"] = victim.forward_passes
        return {
            **example._asdict(),
            "outcome": outcome.value,
            "prediction": int(logits.argmax()),
            "perturbed_text": final,
            "perturbed_prediction": answer,
            "queries": spent + 1,
            "words": word_count(example.text),
            "words_changed": edits,
            "similarity": None,
            "proven": outcome == Outcome.FAILED and victim.deterministic,
        } | more
