"""One attack on one example, from the choice of its search to a plain record."""

import math
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein
from textattack.attack_results import SkippedAttackResult, SuccessfulAttackResult
from textattack.search_methods import GreedyWordSwapWIR
from textattack.shared import AttackedText

from evaluators.attacks.base import SURVIVED, Attack, EditAttack, Missed, Outcome, query_budget
from evaluators.attacks.edits import Candidate, Edit
from evaluators.attacks.exhaustive import ExhaustiveSearch, ProductSet
from evaluators.attacks.parts.assembly import assemble
from evaluators.attacks.parts.constraints import edits_made
from evaluators.attacks.parts.gradients import first_order_effects
from evaluators.attacks.parts.threat_model import ThreatModel, can_reach, follow_every_path
from evaluators.attacks.parts.toolkit import Toolkit
from evaluators.attacks.parts.transformations import attacked_text, editable_parts
from evaluators.attacks.probe import BudgetSpent, Objective, Probe
from evaluators.attacks.ranked_search import RankedSearch
from evaluators.models.victim import Victim
from evaluators.protocols import Example, Record, Text, parts_of

GRADIENT_QUERIES = 200
"""The budget of `search: gradient`, unless the attack has one."""
RANK_BY_QUERYING = ("unk", "delete", "weighted-saliency")


class Ending(NamedTuple):
    outcome: Outcome
    text: AttackedText
    prediction: int
    final_prediction: int
    queries: int
    missed: Missed | None = None


class ExampleAttack:
    def __init__(
        self,
        attack: Attack,
        toolkit: Toolkit,
        victim: Victim,
        example: Example,
        labels_only: bool = False,
    ) -> None:
        if attack.field == "text_pair" and isinstance(example.text, str):
            raise ValueError("field is text_pair, but the example is a single text.")
        self._attack, self._example, self._labels_only = attack, example, labels_only
        self._toolkit, self._victim = toolkit.restricted_to(attack), victim.for_example(example)
        self._original = original = attacked_text(example.text)
        self._budget = query_budget(attack, original.num_words)
        self._max_edits = attack.max_edits
        self._assembled = assemble(attack, toolkit, self._victim, labels_only)
        self._goal = self._assembled.goal_function
        self._goal.query_budget = self._budget or math.inf
        share = attack.max_words_changed
        limits = self._max_edits, share and math.ceil(share * original.num_words)
        self._goal.max_edits = min(filter(None, limits), default=None)

    def run(self) -> Record:
        search = "own" if self._labels_only else self._attack.search
        if search == "worst_case":
            return self._worst_case()
        if search == "gradient":
            return self._record(self._gradient())
        if isinstance(self._attack, EditAttack) and not self._labels_only:
            return self._record(self._listed_edits(self._probe(self._budget)))
        return self._record(self._recipe())

    def audit(self, queries: int, objective: Objective | None = None) -> Record:
        """`worst_case` with at least so many queries, for an example that survived the attack."""
        probe = self._probe(max(queries, self._budget or 0), objective)
        return self._with_proof(self._combine(probe, exhaust=True))

    def edits(self) -> list[Edit]:
        """Those that it offers on the original text, before the constraints have seen them."""
        self._threat.list_candidates([])
        return [candidate.edit for candidate in self._threat.candidates]

    def allows(self, text: Text) -> bool:
        """Whether the attack's own edits, within its limits, can make this text."""
        return can_reach(self._threat, text)

    @cached_property
    def _threat(self) -> ThreatModel:
        return ThreatModel(self._assembled, self._original, self._max_edits)

    def _probe(self, budget: int | None, objective: Objective | None = None) -> Probe:
        probe = Probe(self._victim, self._example, budget, objective)
        probe.max_edits, probe.allowed = self._max_edits, self._threat.allowed_whole
        count = len(parts_of(self._example.text))
        probe.parts = [part for part in editable_parts(self._attack.field) if part < count]
        return probe

    def _recipe(self) -> Ending:
        self._rank_within_budget()
        result = self._assembled.attack(self._original, int(self._example.label))
        first, last = result.original_result, result.perturbed_result
        queries, missed = self._goal.num_queries, None
        if isinstance(result, SkippedAttackResult):
            outcome = Outcome.SKIPPED
        elif isinstance(result, SuccessfulAttackResult):
            outcome = Outcome.SUCCEEDED
        else:
            outcome = Outcome.OUT_OF_BUDGET if queries == self._budget else Outcome.FAILED
        if outcome in SURVIVED and last.attacked_text.text == self._original.text:
            tried = self._goal.edits_tried
            if outcome == Outcome.FAILED:
                had_none = queries == 1 or (self._ranking is not None and not tried)
                missed = Missed.NO_EDITS if had_none else None
            elif self._ranking in RANK_BY_QUERYING:
                # PWWS ranks by trying edits, but does not keep one even if it succeeds.
                ranking_only = not tried or self._ranking == "weighted-saliency"
                missed = Missed.RANKING if ranking_only else None
        return Ending(outcome, last.attacked_text, first.output, last.output, queries, missed)

    def _rank_within_budget(self) -> None:
        """TextAttack makes a text for every word before it looks at the budget, which takes time
        quadratic in the length. Words beyond the budget would be dropped anyway."""
        search = self._assembled.search_method
        is_stock = type(search) is GreedyWordSwapWIR and search.truncate_words_to is None
        if is_stock and self._ranking_spends_budget():
            indices = list(search.get_indices_to_order(self._original)[1])[: self._budget]
            search.get_indices_to_order = lambda _: (len(indices), indices)

    @property
    def _ranking(self) -> str | None:
        search = self._assembled.search_method
        return search.wir_method if isinstance(search, GreedyWordSwapWIR) else None

    def _listed_edits(self, probe: Probe) -> Ending:
        assert isinstance(self._attack, EditAttack)
        fooling = None
        if not probe.fools(probe.text):
            try:
                path = self._attack.own_search(probe, self._toolkit)
                fooling = self._checked(path, probe) if path else None
            except BudgetSpent:
                probe.was_cut = True
        return self._ending(probe, fooling, probe.was_cut, tried=probe.queries > 1)

    def _checked(self, path: Text | list[Text], probe: Probe) -> AttackedText | None:
        """What an `EditAttack` returned, if it fools the victim within the limits."""
        texts = path if isinstance(path, list) else [path]
        too_many = self._max_edits is not None and len(texts) > self._max_edits
        if too_many or not (probe.fools(texts[-1]) and probe.allowed(texts[-1:])[0]):
            return None
        final = self._original
        for text in texts:
            final = self._assembled.transformation.successor(final, text, 0)
        final.attack_attrs["has_history"] = isinstance(path, list)
        return final

    def _gradient(self) -> Ending:
        return self._combine(self._probe(self._budget or GRADIENT_QUERIES), exhaust=False)

    def _worst_case(self) -> Record:
        """The attack's own search goes first, as it would alone: so this is never weaker."""
        probe, ending = self._probe(self._budget), None
        if isinstance(self._attack, EditAttack):
            ending = self._listed_edits(probe)
        elif not self._ranking_spends_budget():
            self._goal.scorer = probe
            ending = self._recipe()._replace(queries=probe.queries)
        if ending is None or ending.outcome in SURVIVED:
            if self._budget is None:
                probe.budget = probe.queries + self._attack.worst_case_queries
            probe.was_cut, has_tried = False, ending is not None and not ending.missed
            ending = self._combine(probe, exhaust=True)
            ending = ending._replace(missed=None) if has_tried else ending
        return self._with_proof(ending)

    def _ranking_spends_budget(self) -> bool:
        """Then the attack's own search cannot succeed, and need not run."""
        search = self._assembled.search_method
        if self._budget is None or type(search) is not GreedyWordSwapWIR:
            return False
        words = len(self._assembled.get_indices_to_order(self._original)[1])
        ranked = min(words, search.truncate_words_to or words)
        return search.wir_method in RANK_BY_QUERYING and 1 + ranked >= self._budget

    def _combine(self, probe: Probe, exhaust: bool, may_screen: bool = True) -> Ending:
        """The ranked search: to the end of the set if `exhaust`, and otherwise led by gradients."""
        threat, victim = self._threat, self._victim
        if probe.fools(probe.text):
            return self._ending(probe, None, False, False)
        threat.list_candidates(victim.words_read(threat.text, self._original.words))
        estimates = None
        if exhaust and may_screen and self._attack.screening:
            probe.screening = victim.screened()
        if not exhaust and probe.queries < probe.budget:
            probe.queries += 1  # the backward pass
            estimates = first_order_effects(threat, victim, probe.label)
        search, fooling, was_cut = RankedSearch(threat, probe, estimates), None, False
        try:
            is_product = exhaust and threat.candidates_suffice and victim.is_packed
            fooling = search.run(partial(self._is_safe, probe) if is_product else None)
            if exhaust and not fooling and not threat.candidates_suffice:
                fooling = follow_every_path(threat, probe)
        except BudgetSpent:
            was_cut = True
        if not (fooling or was_cut) and probe.screening_is_strained():
            exact = self._probe(int(probe.budget), probe.objective)
            return self._combine(exact, exhaust, may_screen=False)
        return self._ending(probe, fooling, was_cut, search.edits_tried > 0)

    def _is_safe(self, probe: Probe, candidates: list[Candidate]) -> bool:
        """Tries all their combinations as arrays, if the budget reaches that far."""
        texts = ProductSet(probe.text, (c.edit for c in candidates), self._threat.depth)
        places = {(c.word, c.edit.part, *c.edit[:2]) for c in candidates}
        overlaps = any(a[0] == b[0] and a[2] > b[1] for a, b in pairwise(texts.spans))
        if overlaps or len(places) > len({word for word, *_ in places}):
            return False
        screens = probe.screening is not probe.victim
        search = ExhaustiveSearch(texts, probe.victim, probe.objective, math.inf, screens)
        if search.size >= probe.budget or search.run() is not None:
            return False
        probe.queries = max(probe.queries, search.queries + 1)
        return True

    def _ending(
        self, probe: Probe, fooling: AttackedText | None, was_cut: bool, tried: bool
    ) -> Ending:
        prediction, missed = probe.prediction(probe.text), None
        if fooling is not None:
            final_prediction = probe.prediction(fooling.tokenizer_input)
            return Ending(Outcome.SUCCEEDED, fooling, prediction, final_prediction, probe.queries)
        if probe.fools(probe.text):
            outcome = Outcome.SKIPPED
        else:
            outcome = Outcome.OUT_OF_BUDGET if was_cut else Outcome.FAILED
            missed = None if tried else Missed.RANKING if was_cut else Missed.NO_EDITS
        return Ending(outcome, self._original, prediction, prediction, probe.queries, missed)

    def _with_proof(self, ending: Ending) -> Record:
        exhausted = ending.outcome == Outcome.FAILED and self._threat.can_be_listed
        return self._record(ending) | {"proven": exhausted and self._victim.deterministic}

    def _record(self, ending: Ending) -> Record:
        example, original, final = self._example, self._original, ending.text
        record = {
            "id": example.id,
            "text": example.text,
            "label": example.label,
            "outcome": ending.outcome.value,
            "prediction": ending.prediction,
            "perturbed_text": final.tokenizer_input,
            "perturbed_prediction": ending.final_prediction,
            "queries": ending.queries,
            "words": original.num_words,
            "words_changed": Levenshtein.distance(original.words, final.words),
            "similarity": self._toolkit.recorded_similarity(self._attack, original, final),
        }
        counts_edits = isinstance(self._attack, EditAttack) and ending.outcome == Outcome.SUCCEEDED
        if counts_edits and final.attack_attrs.get("has_history", True):
            record["edits"] = edits_made(final)
        if ending.missed:
            record["missed"] = ending.missed.value
        if self._victim.forward_passes is not None:
            record["forward_passes"] = self._victim.forward_passes
        if record["similarity"] is not None:
            record["similarity_over"] = "text"
        return record
