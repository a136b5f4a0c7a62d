"""An attack of your own. Name this file under `plugins:` and `look_alikes` under `attacks:`."""

from typing import Any, Literal

from evaluators import Attack, Recipe


class LookAlikes(Attack):
    """Replace one letter of each important word with a character that looks the same."""

    name = "look_alikes"

    ranking: Literal["unk", "delete"] = "unk"

    def recipe(self, toolkit: Any) -> Recipe:
        from textattack.constraints.pre_transformation import RepeatModification
        from textattack.search_methods import GreedyWordSwapWIR

        constraints = [RepeatModification(), toolkit.stopwords()]
        return Recipe(toolkit.homoglyph_swap(), constraints, GreedyWordSwapWIR(self.ranking))
