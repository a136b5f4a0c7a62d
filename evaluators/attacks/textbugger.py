import math
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from evaluators.attacks.base import Angular, Attack, Recipe

if TYPE_CHECKING:
    from evaluators.attacks.parts.toolkit import Toolkit


class TextBugger(Attack):
    """TextBugger: typos, look-alike letters and a few synonyms.

    Li et al., "TextBugger: Generating Adversarial Text Against Real-world Applications", NDSS 2019,
    as TextAttack builds it: words are ranked by deleting them, and each is offered one random
    space, deletion and swap inside it, every homoglyph, and five synonyms.
    """

    name = "textbugger"
    uses = frozenset({"synonyms"})
    published_similarity = 0.8, "angular"

    candidates: int = Field(default=5, ge=1, description="Synonyms tried per word.")
    min_similarity: Angular | Literal["auto"] | None = Field(
        default="auto", description="Angular, against the original text."
    )

    def recipe(self, toolkit: "Toolkit") -> Recipe:
        from textattack import transformations as edits
        from textattack.constraints.pre_transformation import RepeatModification
        from textattack.search_methods import GreedyWordSwapWIR

        inside = {"random_one": True, "skip_first_char": True, "skip_last_char": True}
        bugs = edits.CompositeTransformation(
            [
                edits.WordSwapRandomCharacterInsertion(letters_to_insert=" ", **inside),
                edits.WordSwapRandomCharacterDeletion(**inside),
                edits.WordSwapNeighboringCharacterSwap(**inside),
                toolkit.homoglyph_swap(),
                toolkit.synonym_swap(self.candidates),
            ]
        )
        return Recipe(
            bugs, [RepeatModification(), toolkit.stopwords()], GreedyWordSwapWIR("delete")
        )

    def similarity_constraint(self, toolkit: "Toolkit", threshold: float) -> Any:
        return toolkit.similarity(threshold, metric="angular")

    def as_cosine(self, similarity: float) -> float:
        return math.cos(math.pi * (1 - similarity))
