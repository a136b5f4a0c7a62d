"""The published attacks that are recipes of TextAttack's parts."""

import math
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from evaluators.attacks.base import Angular, Attack, Cosine, Recipe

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


class TextBugger(Attack):
    """TextBugger: typos, look-alike letters and a few synonyms.

    Li et al., "TextBugger: Generating Adversarial Text Against Real-world Applications", NDSS 2019,
    as TextAttack builds it: words are ranked by deleting them, and each is offered one random
    space, deletion and swap inside it, every homoglyph, and five synonyms.
    """

    name = "textbugger"
    usual_queries = 5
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


class BERTAttack(Attack):
    """BERT-Attack: swap the most important words for a masked language model's suggestions.

    Li et al., "BERT-ATTACK: Adversarial Attack Against BERT Using BERT", EMNLP 2020, as TextAttack
    builds it, with words ranked by replacing them with [UNK].

    It has the paper's 48 candidates; TextAttack 0.3.11 cut them to 8, which is much weaker.
    """

    name = "bert_attack"
    usual_queries = 4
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
    usual_queries = 9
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


class A2T(Attack):
    """A2T: swap words for synonyms, in the order that one gradient gives.

    Yoo and Qi, "Towards Improving Adversarial Training of NLP Models", Findings of EMNLP 2021, as
    TextAttack builds it: a swap keeps the part of speech, and a tenth of the words may change, or
    four if that is more. Ranking costs no queries, which makes it the cheapest attack here.

    The gradient is taken without dropout, which TextAttack leaves on. The word-vector constraint
    (cosine ≥ 0.8) applies to the counter-fitted vectors only.
    """

    name = "a2t"
    usual_queries = 2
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


class PWWS(Attack):
    """PWWS: WordNet synonyms, in order of saliency times their best effect.

    Ren et al., "Generating Natural Language Adversarial Examples through Probability Weighted Word
    Saliency", ACL 2019, as TextAttack builds it. It always takes WordNet's own, uninflected
    lemmas, whatever the grid's `synonyms` says.
    """

    name = "pwws"
    usual_queries = 8
    uses = frozenset({"wordnet"})

    def recipe(self, toolkit: "Toolkit") -> Recipe:
        from textattack.constraints.pre_transformation import RepeatModification
        from textattack.search_methods import GreedyWordSwapWIR

        constraints = [RepeatModification(), toolkit.stopwords()]
        return Recipe(toolkit.wordnet_swap(), constraints, GreedyWordSwapWIR("weighted-saliency"))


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
    usual_queries = 30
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
        from evaluators.attacks.parts.label_search import HybridLocalSearch

        constraints = [
            RepeatModification(),
            toolkit.stopwords(),
            ContentWords(toolkit.tagger()),
            *toolkit.word_vector_constraints(min_cosine=0.5),
        ]
        swap = toolkit.synonym_swap(self.candidates)
        return Recipe(swap, constraints, HybridLocalSearch(self.minimise))
