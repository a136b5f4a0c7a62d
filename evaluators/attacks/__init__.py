"""Attacks assembled from TextAttack's classes, one file each. Only `parts` imports TextAttack."""

from evaluators.attacks.a2t import A2T
from evaluators.attacks.attacker import Attacker
from evaluators.attacks.bae import BAE
from evaluators.attacks.base import Attack, Recipe
from evaluators.attacks.bert_attack import BERTAttack
from evaluators.attacks.charmer import Charmer
from evaluators.attacks.deepwordbug import DeepWordBug
from evaluators.attacks.hard_label import HardLabel
from evaluators.attacks.outcome import Outcome
from evaluators.attacks.pwws import PWWS
from evaluators.attacks.resources import ResourceError, Resources
from evaluators.attacks.textattack_recipe import TextAttackRecipe
from evaluators.attacks.textbugger import TextBugger
from evaluators.attacks.textfooler import TextFooler

ATTACKS: dict[str, type[Attack]] = {
    attack.name: attack
    for attack in (
        *(TextFooler, TextBugger, BERTAttack, DeepWordBug, PWWS),
        *(Charmer, A2T, BAE, HardLabel, TextAttackRecipe),
    )
}
"""Each built-in attack's class, by the name that a grid gives it."""

__all__ = [
    "A2T",
    "ATTACKS",
    "BAE",
    "PWWS",
    "Attack",
    "Attacker",
    "BERTAttack",
    "Charmer",
    "DeepWordBug",
    "HardLabel",
    "Outcome",
    "Recipe",
    "ResourceError",
    "Resources",
    "TextAttackRecipe",
    "TextBugger",
    "TextFooler",
]
