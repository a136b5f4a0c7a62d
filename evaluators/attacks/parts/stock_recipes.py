"""Running the `build` of one of TextAttack's recipes on the study's resources."""

from collections.abc import Callable, Mapping
from types import FunctionType, SimpleNamespace
from typing import Any

from textattack import attack_recipes
from textattack.constraints.pre_transformation import StopwordModification

from evaluators.attacks.base import Recipe
from evaluators.attacks.parts.mask_filling import MaskedInsertion, MaskedMerge
from evaluators.attacks.parts.toolkit import Toolkit

MAX_RANKED_WORDS = 510  # what A2T's recipe works out from a BERT victim


def build(name: str, options: Mapping[str, Any], toolkit: Toolkit) -> Recipe:
    """The recipe's own code runs, with other classes bound to the names of those that download."""

    def parts(goal: None, constraints: list[Any], transformation: Any, search: Any) -> Recipe:
        return Recipe(transformation, [c for c in constraints if c is not None], _guarded(search))

    stock = getattr(attack_recipes, name).build
    names = stock.__globals__ | _substitutes(toolkit) | {"Attack": parts, name: parts}
    rebound = FunctionType(stock.__code__, names, argdefs=stock.__defaults__)
    return rebound(SimpleNamespace(max_length=MAX_RANKED_WORDS), **options)


def _guarded(search: Any) -> Any:
    """Beam and population searches fail on a text without words, or with no query left to spend."""
    perform = search.perform_search

    def perform_if_possible(initial: Any) -> Any:
        has_queries = search.goal_function.num_queries < search.goal_function.query_budget
        return perform(initial) if has_queries and initial.attacked_text.words else initial

    search.perform_search = perform_if_possible
    return search


def _substitutes(toolkit: Toolkit) -> dict[str, Any]:
    def masked_lm_swap(
        method: str, max_candidates: int, min_confidence: float = 0, **_: Any
    ) -> Any:
        if method == "bert-attack":
            return toolkit.masked_lm_swap(max_candidates)
        return toolkit.masked_swap(max_candidates, min_confidence)

    def with_filler(edit: Callable[[Any], Any]) -> Callable[..., Any]:
        return lambda max_candidates, min_confidence, **_: edit(
            toolkit.mask_filler(max_candidates, min_confidence)
        )

    def word_distance(**options: Any) -> Any:
        return next(iter(toolkit.word_vector_constraints(**options)), None)

    def stopwords(stopwords: set[str] | None = None) -> StopwordModification:
        return toolkit.stopwords() if stopwords is None else StopwordModification(stopwords)

    def encoder(threshold: float, metric: str, model_name: str = "", **options: Any) -> Any:
        return toolkit.similarity(threshold, metric=metric, **options)

    unloaded = SimpleNamespace(from_pretrained=lambda name: None)
    return {
        "UntargetedClassification": lambda *_, **__: None,  # the assembly adds the goal
        "WordSwapEmbedding": lambda max_candidates: toolkit.synonym_swap(max_candidates),
        "WordSwapWordNet": toolkit.wordnet_swap,
        "WordSwapHomoglyphSwap": toolkit.homoglyph_swap,
        "WordSwapMaskedLM": masked_lm_swap,
        "WordInsertionMaskedLM": with_filler(MaskedInsertion),
        "WordMergeMaskedLM": with_filler(lambda fill: MaskedMerge(fill, toolkit.tagger())),
        "WordEmbeddingDistance": word_distance,
        "StopwordModification": stopwords,
        "PartOfSpeech": toolkit.part_of_speech,
        "SBERT": encoder,
        "UniversalSentenceEncoder": lambda threshold, metric="angular", **options: encoder(
            toolkit.converted(threshold, metric), metric, **options
        ),
        "transformers": SimpleNamespace(AutoModelForCausalLM=unloaded, AutoTokenizer=unloaded),
    }
