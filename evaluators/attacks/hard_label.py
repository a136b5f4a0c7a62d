from typing import TYPE_CHECKING

from pydantic import Field

from evaluators.attacks.base import Attack, Recipe

if TYPE_CHECKING:
    from evaluators.attacks.parts.toolkit import Toolkit


class HardLabel(Attack):
    """TextHacker: swap synonyms at random until the label is wrong, then undo as many as possible.

    Yu et al., "TextHacker: Learning based Hybrid Local Search Algorithm for Text Hard-label
    Adversarial Attack", Findings of EMNLP 2022. It sees labels only, so it works on a model that
    gives no scores, and no score can mislead it. It changes nouns, verbs, adjectives and adverbs,
    but no stopwords.

    A wrong label counts only within the limits. Without any, the random start alone would decide.
    Unlike the paper's, the search stops at the first such text unless `minimise` is set, so that
    `queries` is the cost of a success, as for the other attacks.
    """

    name = "hard_label"
    uses = frozenset({"synonyms", "tagger"})
    own_search_needs = "labels"

    candidates: int = Field(default=4, ge=1, description="Synonyms per word.")
    minimise: bool = Field(
        default=False, description="After a success, go on to change fewer words."
    )
    query_budget: int | None = Field(default=2000, ge=1, description="Model queries per example.")
    max_words_changed: float | None = Field(
        default=0.25, gt=0, le=1, description="As a share of the words, rounded up."
    )

    def recipe(self, toolkit: "Toolkit") -> Recipe:
        from textattack.constraints.pre_transformation import RepeatModification

        from evaluators.attacks.parts.constraints import ContentWords
        from evaluators.attacks.parts.hybrid_search import HybridLocalSearch

        constraints = [
            RepeatModification(),
            toolkit.stopwords(),
            ContentWords(toolkit.tagger()),
            *toolkit.word_vector_constraints(min_cosine=0.5),
        ]
        swap = toolkit.synonym_swap(self.candidates)
        return Recipe(swap, constraints, HybridLocalSearch(self.minimise))
