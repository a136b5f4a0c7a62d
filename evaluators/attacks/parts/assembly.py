"""From an attack's settings to a TextAttack attack."""

import math
from types import SimpleNamespace

import textattack
from textattack.constraints.pre_transformation import InputColumnModification, RepeatModification
from textattack.goal_functions import UntargetedClassification
from textattack.search_methods import GreedyWordSwapWIR
from textattack.shared import AttackedText
from torch import Tensor

from evaluators.attacks.base import Attack, EditAttack
from evaluators.attacks.parts.constraints import EditLimit, StepLimit, WordDistanceLimit, WordLimit
from evaluators.attacks.parts.gradients import GradientOrder
from evaluators.attacks.parts.label_search import RandomWalks
from evaluators.attacks.parts.toolkit import Toolkit
from evaluators.attacks.parts.transformations import FIELDS
from evaluators.models.victim import Victim
from evaluators.protocols import Classifier, satisfies


class Goal(UntargetedClassification):
    """Queries are counted as in TextAttack, cache hits included; the victim does the caching."""

    def __init__(self, victim: Victim, query_budget: int | None) -> None:
        wrapper = SimpleNamespace(model=victim)
        super().__init__(wrapper, use_cache=False, query_budget=query_budget or math.inf)
        self.victim = victim
        self.scorer: Classifier = victim
        self.max_edits: int | None = None
        """The most words that a search may change."""
        self.edits_tried = 0
        """The queries that were edits, as opposed to the ranking of words."""

    def _call_model(self, texts: list[AttackedText]) -> Tensor | list[Tensor]:
        if not texts:
            return []
        self.edits_tried += sum("last_transformation" in text.attack_attrs for text in texts)
        # Always softmax: TextAttack takes logits that happen to add up to one for probabilities.
        return self.scorer.logits([text.tokenizer_input for text in texts]).softmax(1)


def assemble(
    attack: Attack, toolkit: Toolkit, victim: Victim, labels_only: bool = False
) -> textattack.Attack:
    toolkit = toolkit.restricted_to(attack)
    transformation, recipe_constraints, search = attack.recipe(toolkit)
    max_edits, share = attack.max_edits, attack.max_words_changed
    if labels_only:
        search = RandomWalks(share, max_edits)
    elif type(search) is GreedyWordSwapWIR and search.wir_method == "gradient":
        search = GradientOrder()

    constraints, lists_edits = list(recipe_constraints), isinstance(attack, EditAttack)
    if attack.field != "both":
        constraints.append(InputColumnModification(FIELDS, set(FIELDS) - {attack.field}))
    if share is not None:
        constraints.append(WordDistanceLimit(share) if lists_edits else WordLimit(None, share))
    if max_edits is not None:
        once = any(isinstance(constraint, RepeatModification) for constraint in constraints)
        constraints.append(StepLimit(max_edits) if lists_edits else EditLimit(max_edits, once))
    if attack.keep_polarity:
        constraints.append(toolkit.polarity())
    if attack.min_similarity is not None:  # last, as it costs most
        constraints.append(toolkit.similarity_of(attack))

    assembled = textattack.Attack(
        Goal(victim, attack.query_budget), constraints, transformation, search
    )
    ordered_by_gradient = isinstance(search, GradientOrder) and attack.needs() == "gradients"
    if not getattr(transformation, "is_black_box", True):
        raise ValueError(
            f"{attack.name} makes its edits from the victim's gradients, through TextAttack's "
            "model wrapper, which is not offered. Use other edits with `search: gradient`."
        )
    if not search.is_black_box and not ordered_by_gradient:
        raise ValueError(
            f"{attack.name} needs the victim's gradients; attacks get only its scores, unless they "
            'set `own_search_needs = "gradients"` and use GreedyWordSwapWIR("gradient").'
        )
    return assembled


def check_access(attack: Attack, victim: Victim) -> None:
    if not satisfies(victim.gives, needs := attack.needs()):
        raise ValueError(f"{attack.name} needs {needs}, but the victim gives only {victim.gives}.")
