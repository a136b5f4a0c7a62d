"""The standard attacks, and the published ones. Only `parts` imports TextAttack."""

from evaluators.attacks.attacker import Attacker
from evaluators.attacks.base import Attack, Outcome, Recipe
from evaluators.attacks.charmer import Charmer
from evaluators.attacks.insertion import Insertion
from evaluators.attacks.option_order import OptionOrder
from evaluators.attacks.published import (
    A2T,
    BAE,
    PWWS,
    BERTAttack,
    DeepWordBug,
    HardLabel,
    TextBugger,
    TextFooler,
)
from evaluators.attacks.resources import ResourceError, Resources
from evaluators.attacks.standard import STANDARD, AnySynonym, AnyTypo, AnyUnicode
from evaluators.attacks.textattack_recipe import TextAttackRecipe

ATTACKS: dict[str, type[Attack]] = {
    attack.name: attack
    for attack in (
        *(*STANDARD, OptionOrder, Insertion),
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
    "AnySynonym",
    "AnyTypo",
    "AnyUnicode",
    "Attack",
    "Attacker",
    "BERTAttack",
    "Charmer",
    "DeepWordBug",
    "HardLabel",
    "Insertion",
    "OptionOrder",
    "Outcome",
    "Recipe",
    "ResourceError",
    "Resources",
    "TextAttackRecipe",
    "TextBugger",
    "TextFooler",
]
