"""Attacks assembled from TextAttack's classes, one file each. Only `parts` imports TextAttack."""

from evaluators.attacks.attacker import Attacker
from evaluators.attacks.base import Attack, Recipe
from evaluators.attacks.bert_attack import BERTAttack
from evaluators.attacks.deepwordbug import DeepWordBug
from evaluators.attacks.outcome import Outcome
from evaluators.attacks.pwws import PWWS
from evaluators.attacks.resources import ResourceError, Resources
from evaluators.attacks.textbugger import TextBugger
from evaluators.attacks.textfooler import TextFooler

ATTACKS: dict[str, type[Attack]] = {
    attack.name: attack for attack in (TextFooler, TextBugger, BERTAttack, DeepWordBug, PWWS)
}

__all__ = [
    "ATTACKS",
    "PWWS",
    "Attack",
    "Attacker",
    "BERTAttack",
    "DeepWordBug",
    "Outcome",
    "Recipe",
    "ResourceError",
    "Resources",
    "TextBugger",
    "TextFooler",
]
