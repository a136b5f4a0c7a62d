from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from evaluators.attacks.base import Angular, Attack, Recipe

if TYPE_CHECKING:
    from evaluators.attacks.parts.toolkit import Toolkit


class TextFooler(Attack):
    """TextFooler: swap the most important words for synonyms.

    Jin et al., "Is BERT Really Robust?", AAAI 2020, as TextAttack builds it: words are ranked by
    deleting them; a swap must keep the part of speech (nouns and verbs may trade places) and the
    meaning of the 15 words around it. Texts under 15 words skip that last check.

    The word-vector constraint (cosine ≥ 0.5) applies to the counter-fitted vectors only: the other
    sources of synonyms have no vectors.
    """

    name = "textfooler"
    uses = frozenset({"synonyms", "tagger"})
    published_similarity = 0.840845057, "angular"

    candidates: int = Field(default=50, ge=1, description="Synonyms tried per word.")
    min_similarity: Angular | Literal["auto"] | None = Field(
        default="auto", description="Angular, on a window, against the previous text."
    )

    def recipe(self, toolkit: "Toolkit") -> Recipe:
        from textattack.constraints.pre_transformation import RepeatModification
        from textattack.search_methods import GreedyWordSwapWIR

        constraints = [
            RepeatModification(),
            toolkit.stopwords("textfooler"),
            *toolkit.word_vector_constraints(min_cosine=0.5),
            toolkit.part_of_speech(),
        ]
        return Recipe(
            toolkit.synonym_swap(self.candidates), constraints, GreedyWordSwapWIR("delete")
        )

    def similarity_constraint(self, toolkit: "Toolkit", threshold: float) -> Any:
        return toolkit.similarity(
            threshold,
            metric="angular",
            compare_against_original=False,
            window_size=15,
            skip_text_shorter_than_window=True,
        )
