from typing import TYPE_CHECKING, Literal

from pydantic import Field

from evaluators.attacks.base import Attack, Cosine, Recipe

if TYPE_CHECKING:
    from evaluators.attacks.parts.toolkit import Toolkit


class BERTAttack(Attack):
    """BERT-Attack: swap the most important words for a masked language model's suggestions.

    Li et al., "BERT-ATTACK: Adversarial Attack Against BERT Using BERT", EMNLP 2020, as TextAttack
    builds it, with words ranked by replacing them with [UNK].

    It has the paper's 48 candidates; TextAttack 0.3.11 cut them to 8, which is much weaker.
    """

    name = "bert_attack"
    uses = frozenset({"masked_lm"})
    published_similarity = 0.2, "cosine"

    candidates: int = Field(default=48, ge=1, le=1000, description="Suggestions tried per word.")
    max_words_changed: float | None = Field(
        default=0.4, gt=0, le=1, description="As a share of the words, rounded up."
    )
    min_similarity: Cosine | Literal["auto"] | None = Field(
        default="auto", description="Cosine, against the original text."
    )

    def recipe(self, toolkit: "Toolkit") -> Recipe:
        from textattack.constraints.pre_transformation import RepeatModification
        from textattack.search_methods import GreedyWordSwapWIR

        constraints = [RepeatModification(), toolkit.stopwords()]
        return Recipe(
            toolkit.masked_lm_swap(self.candidates), constraints, GreedyWordSwapWIR("unk")
        )
