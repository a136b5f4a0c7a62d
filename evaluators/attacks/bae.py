from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from evaluators.attacks.base import Attack, Cosine, Recipe

if TYPE_CHECKING:
    from evaluators.attacks.parts.toolkit import Toolkit


class BAE(Attack):
    """BAE: mask the most important words, and let a masked language model fill them in.

    Garg and Ramakrishnan, "BAE: BERT-based Adversarial Examples for Text Classification",
    EMNLP 2020, as TextAttack builds it: replacements only, of the same part of speech (nouns and
    verbs may trade places), with words ranked by deleting them. Texts under 15 words skip the
    similarity check.

    The model never sees the word that it replaces, so it often suggests an antonym. Set
    `keep_polarity` against that.
    """

    name = "bae"
    uses = frozenset({"masked_lm", "tagger"})
    published_similarity = 0.936338023, "cosine"

    candidates: int = Field(default=50, ge=1, le=1000, description="Suggestions tried per word.")
    min_similarity: Cosine | Literal["auto"] | None = Field(
        default="auto", description="Cosine, on a window, against the original text."
    )

    def recipe(self, toolkit: "Toolkit") -> Recipe:
        from textattack.constraints.pre_transformation import RepeatModification
        from textattack.search_methods import GreedyWordSwapWIR

        constraints = [RepeatModification(), toolkit.stopwords(), toolkit.part_of_speech()]
        return Recipe(
            toolkit.masked_swap(self.candidates), constraints, GreedyWordSwapWIR("delete")
        )

    def similarity_constraint(self, toolkit: "Toolkit", threshold: float) -> Any:
        return toolkit.similarity(
            threshold, metric="cosine", window_size=15, skip_text_shorter_than_window=True
        )
