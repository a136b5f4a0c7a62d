from typing import TYPE_CHECKING

from evaluators.attacks.base import Attack, Recipe

if TYPE_CHECKING:
    from evaluators.attacks.parts.toolkit import Toolkit


class PWWS(Attack):
    """PWWS: WordNet synonyms, in order of saliency times their best effect.

    Ren et al., "Generating Natural Language Adversarial Examples through Probability Weighted Word
    Saliency", ACL 2019, as TextAttack builds it. It always takes WordNet's own, uninflected
    lemmas, whatever the grid's `synonyms` says.
    """

    name = "pwws"
    uses = frozenset({"wordnet"})

    def recipe(self, toolkit: "Toolkit") -> Recipe:
        from textattack.constraints.pre_transformation import RepeatModification
        from textattack.search_methods import GreedyWordSwapWIR

        constraints = [RepeatModification(), toolkit.stopwords()]
        return Recipe(toolkit.wordnet_swap(), constraints, GreedyWordSwapWIR("weighted-saliency"))
