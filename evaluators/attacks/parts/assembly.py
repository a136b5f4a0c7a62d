"""From an attack's settings to a TextAttack attack, and from its result to a plain record."""

import math
from collections import OrderedDict
from types import SimpleNamespace
from typing import Any

import textattack
from rapidfuzz.distance import Levenshtein
from textattack.attack_results import SkippedAttackResult, SuccessfulAttackResult
from textattack.constraints.overlap import MaxWordsPerturbed
from textattack.constraints.pre_transformation import InputColumnModification
from textattack.goal_functions import UntargetedClassification
from textattack.shared import AttackedText
from torch import Tensor

from evaluators.attacks.base import Attack
from evaluators.attacks.outcome import Outcome
from evaluators.attacks.parts.label_search import RandomWalks
from evaluators.attacks.parts.toolkit import Toolkit
from evaluators.inference.victim import Victim
from evaluators.protocols import Example, Record

FIELDS = ["text", "text_pair"]


class Goal(UntargetedClassification):
    """Queries are counted as in TextAttack, cache hits included; the victim does the caching."""

    def __init__(self, victim: Victim, query_budget: int | None) -> None:
        wrapper = SimpleNamespace(model=victim)
        super().__init__(wrapper, use_cache=False, query_budget=query_budget or math.inf)
        self._victim = victim

    def _call_model(self, texts: list[AttackedText]) -> Tensor | list[Tensor]:
        if not texts:
            return []
        # Always softmax: TextAttack takes logits that happen to add up to one for probabilities.
        return self._victim.logits([text.tokenizer_input for text in texts]).softmax(1)


class WordLimit(MaxWordsPerturbed):
    def _check_constraint(self, candidate: AttackedText, original: AttackedText) -> bool:
        if candidate.num_words == original.num_words:
            return super()._check_constraint(candidate, original)
        # TextAttack compares by position, so one split word would make all later ones count.
        return edits_made(candidate) <= math.ceil(original.num_words * self.max_percent)


def edits_made(text: AttackedText) -> int:
    count = 0
    while (text := text.attack_attrs.get("previous_attacked_text")) is not None:
        count += 1
    return count


def assemble(
    attack: Attack, toolkit: Toolkit, victim: Victim, labels_only: bool = False
) -> textattack.Attack:
    toolkit = toolkit.restricted_to(attack)
    transformation, own_constraints, search = attack.recipe(toolkit)
    if labels_only:
        search = RandomWalks(attack.max_words_changed)
    constraints = list(own_constraints)
    if attack.field != "both":
        constraints.append(InputColumnModification(FIELDS, set(FIELDS) - {attack.field}))
    if attack.max_words_changed is not None:
        constraints.append(WordLimit(max_percent=attack.max_words_changed))
    if attack.min_similarity is not None:  # last, as it costs most
        constraints.append(attack.similarity_constraint(toolkit, attack.min_similarity))
    assembled = textattack.Attack(
        Goal(victim, attack.query_budget), constraints, transformation, search
    )
    if not assembled.is_black_box:
        raise ValueError(
            f"{attack.name} needs the victim's gradients; attacks get only its scores."
        )
    return assembled


def attack_example(
    attack: Attack, toolkit: Toolkit, victim: Victim, example: Example, labels_only: bool = False
) -> Record:
    text: Any = example.text
    if not isinstance(text, str):
        text = OrderedDict(zip(FIELDS, text, strict=True))
    elif attack.field == "text_pair":
        raise ValueError("field is text_pair, but the example is a single text.")
    assembled = assemble(attack, toolkit, victim, labels_only)
    result = assembled.attack(text, int(example.label))
    queries = assembled.goal_function.num_queries

    if isinstance(result, SkippedAttackResult):
        outcome = Outcome.SKIPPED
    elif isinstance(result, SuccessfulAttackResult):
        outcome = Outcome.SUCCEEDED
    elif queries == attack.query_budget:
        outcome = Outcome.OUT_OF_BUDGET
    else:
        outcome = Outcome.FAILED
    original, final = result.original_result.attacked_text, result.perturbed_result.attacked_text
    return {
        "id": example.id,
        "text": example.text,
        "label": example.label,
        "outcome": outcome.value,
        "prediction": result.original_result.output,
        "perturbed_text": final.tokenizer_input,
        "perturbed_prediction": result.perturbed_result.output,
        "queries": queries,
        "words": original.num_words,
        "words_changed": Levenshtein.distance(original.words, final.words),
        "similarity": final.attack_attrs.get("similarity_score"),
    }
