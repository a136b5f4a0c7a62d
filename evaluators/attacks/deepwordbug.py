from typing import TYPE_CHECKING

from pydantic import Field

from evaluators.attacks.base import Attack, Recipe

if TYPE_CHECKING:
    from evaluators.attacks.parts.toolkit import Toolkit


class DeepWordBug(Attack):
    """DeepWordBug: one random typo in each of the most important words.

    Gao et al., "Black-box Generation of Adversarial Text Sequences to Evade Deep Learning
    Classifiers", SPW 2018, as TextAttack builds it: words are ranked by replacing them with [UNK],
    and each is offered one swap, substitution, deletion and insertion.
    """

    name = "deepwordbug"

    max_edit_distance: int = Field(
        default=30, ge=1, description="In characters, from the original text."
    )

    def recipe(self, toolkit: "Toolkit") -> Recipe:
        from textattack import transformations as edits
        from textattack.constraints.overlap import LevenshteinEditDistance
        from textattack.constraints.pre_transformation import RepeatModification
        from textattack.search_methods import GreedyWordSwapWIR

        typos = edits.CompositeTransformation(
            [
                edits.WordSwapNeighboringCharacterSwap(),
                edits.WordSwapRandomCharacterSubstitution(),
                edits.WordSwapRandomCharacterDeletion(),
                edits.WordSwapRandomCharacterInsertion(),
            ]
        )
        constraints = [
            RepeatModification(),
            toolkit.stopwords(),
            LevenshteinEditDistance(self.max_edit_distance),
        ]
        return Recipe(typos, constraints, GreedyWordSwapWIR("unk"))
