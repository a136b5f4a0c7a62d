from typing import TYPE_CHECKING

from pydantic import Field

from evaluators.attacks.base import Attack, Recipe

if TYPE_CHECKING:
    from evaluators.attacks.parts.toolkit import Toolkit


class A2T(Attack):
    """A2T: swap words for synonyms, in the order that one gradient gives.

    Yoo and Qi, "Towards Improving Adversarial Training of NLP Models", Findings of EMNLP 2021, as
    TextAttack builds it: a swap keeps the part of speech, and a tenth of the words may change, or
    four if that is more. Ranking costs no queries, which makes it the cheapest attack here.

    The gradient is taken without dropout, which TextAttack leaves on. The word-vector constraint
    (cosine ≥ 0.8) applies to the counter-fitted vectors only.
    """

    name = "a2t"
    uses = frozenset({"tagger"})
    own_search_needs = "gradients"

    candidates: int = Field(default=20, ge=1, le=1000, description="Replacements tried per word.")
    mlm: bool = Field(
        default=False, description="Take them from the masked language model, not the synonyms."
    )
    min_similarity: float | None = Field(
        default=0.9, ge=-1, le=1, description="Cosine, against the original text."
    )

    def recipe(self, toolkit: "Toolkit") -> Recipe:
        from textattack.constraints.pre_transformation import (
            MaxModificationRate,
            RepeatModification,
        )
        from textattack.search_methods import GreedyWordSwapWIR

        constraints = [
            RepeatModification(),
            toolkit.stopwords(),
            MaxModificationRate(max_rate=0.1, min_threshold=4),
            toolkit.part_of_speech(allow_verb_noun_swap=False),
        ]
        if self.mlm:
            swap = toolkit.masked_swap(self.candidates)
        else:
            swap = toolkit.synonym_swap(self.candidates)
            constraints += toolkit.word_vector_constraints(min_cosine=0.8)
        return Recipe(swap, constraints, GreedyWordSwapWIR("gradient"))

    def resources_used(self) -> frozenset[str]:
        return super().resources_used() | {"masked_lm" if self.mlm else "synonyms"}
