"""The parts that a recipe takes from the study's resources."""

import copy
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal, Self, TypeVar

import torch
from textattack.constraints.pre_transformation import StopwordModification
from textattack.constraints.semantics import WordEmbeddingDistance
from textattack.shared import AttackedText
from textattack.transformations import WordSwapEmbedding

from evaluators.attacks.downloads import downloads_for
from evaluators.attacks.parts import swaps
from evaluators.attacks.parts.constraints import (
    SamePartOfSpeech,
    SamePolarity,
    Similarity,
    Tagger,
    are_opposites,
    is_negation,
    load_tagger,
)
from evaluators.attacks.parts.mask_filling import MaskedLMSwap, MaskedSwap, MaskFiller
from evaluators.attacks.resources import (
    COUNTER_FITTED,
    WORDNET,
    Resources,
    ResourceUser,
    read_synonyms,
)
from evaluators.models.masked_lm import MaskedLM
from evaluators.models.sentence_encoder import USE, SentenceEmbedder

Loaded = TypeVar("Loaded")
DISTANCE_SCALE, STRICTEST_COSINE = 1.68, 0.79
"""With these, MiniLM admits 95% of the edits that the Universal Sentence Encoder admitted. See
`benchmarks.similarity_scale`."""


class Toolkit:
    """Makes TextAttack's transformations and constraints from the study's resources.

    An attack's `recipe` gets one. Each resource is loaded once, when first asked for, and the
    attack must list it in `uses`.
    """

    def __init__(self, resources: Resources, device: str) -> None:
        self._resources, self._device = resources, device
        self._loaded: dict[str, Any] = {}
        self._attack: ResourceUser | None = None

    def restricted_to(self, attack: ResourceUser) -> Self:
        """A view that refuses what the attack has not declared: its key would not show it."""
        view = copy.copy(self)
        view._attack = attack
        return view

    def ensure_downloads(self, attack: ResourceUser) -> None:
        for download in downloads_for(self._resources.used_by(attack)):
            download.ensure()

    @property
    def forward_seconds(self) -> dict[str, float]:
        models = {name: self._loaded.get(name) for name in ("encoder", "masked_lm")}
        return {name: loaded.model.seconds for name, loaded in models.items() if loaded}

    def stopwords(self, source: Literal["nltk", "textfooler"] = "nltk") -> StopwordModification:
        """A constraint that leaves stopwords alone. It needs no resource."""
        return StopwordModification(swaps.read_stopwords(source))

    def homoglyph_swap(self) -> swaps.HomoglyphSwap:
        """A transformation that swaps a character for one that looks like it."""
        return swaps.HomoglyphSwap()

    def synonym_swap(self, candidates: int) -> Any:
        """A transformation that offers a word's nearest `candidates` in `synonyms`."""
        source = self._resources.synonyms
        if source == COUNTER_FITTED:
            return WordSwapEmbedding(candidates, self._load("synonyms", swaps.counter_fitted))
        lookup: Callable[[str], list[str] | None]
        if source == WORDNET:
            lookup = self._load(
                "synonyms", lambda: swaps.inflected(swaps.wordnet(), self._embedder())
            )
        else:
            lookup = self._load("synonyms", lambda: read_synonyms(source).get)
        return swaps.ListedSwap(lookup, candidates)

    def synonyms_as(self, candidates: int) -> Callable[[str, str], list[str]]:
        """From a word and its tag to those of its first synonyms that can have that tag, and are
        no opposite, negation or stopword."""
        swap, wordnet = self.synonym_swap(candidates), self._load("wordnet", swaps.wordnet)

        def is_free(word: str) -> bool:
            return word not in swaps.read_stopwords("nltk") and not is_negation(word)

        @lru_cache(maxsize=2**15)
        def synonyms(word: str, tag: str) -> list[str]:
            plain, part = word.lower().replace("’", "'"), swaps.PARTS_OF_SPEECH.get(tag)
            listed = swap._get_replacement_words(word) if part and is_free(plain) else ()
            return [
                other
                for other in listed
                if (new := other.lower()) != plain
                and is_free(new)
                and wordnet.synsets(new, part)
                and not are_opposites(wordnet, plain, new)
            ]

        return self._loaded.setdefault(f"synonyms as {candidates}", synonyms)

    def word_vector_constraints(
        self, min_cosine: float | None = None, **options: Any
    ) -> list[WordEmbeddingDistance]:
        """Empty for the sources of synonyms that have no vectors. The options are TextAttack's."""
        if self._resources.synonyms != COUNTER_FITTED:
            return []
        vectors = self._load("synonyms", swaps.counter_fitted)
        return [WordEmbeddingDistance(vectors, **{"min_cos_sim": min_cosine} | options)]

    def is_word(self) -> Callable[[str], bool]:
        """Whether a word, in any inflection, is in WordNet or is a stopword."""
        wordnet, common = self._load("wordnet", swaps.wordnet), swaps.read_stopwords("nltk")
        return lambda word: word.lower() in common or wordnet.morphy(word.lower()) is not None

    def wordnet_swap(self) -> swaps.WordNetSwap:
        """A transformation that offers a word's synonyms in `wordnet`."""
        return swaps.WordNetSwap(self._load("wordnet", swaps.wordnet))

    def masked_lm_swap(self, candidates: int) -> MaskedLMSwap:
        """BERT-Attack's transformation: `masked_lm` sees the word that it replaces."""
        return MaskedLMSwap(self._masked_lm(), candidates)

    def masked_swap(self, candidates: int, min_confidence: float = 0) -> MaskedSwap:
        """BAE's transformation: `masked_lm` sees a mask."""
        return MaskedSwap(self.mask_filler(candidates, min_confidence))

    def mask_filler(self, candidates: int, min_confidence: float = 0) -> MaskFiller:
        """The words that `masked_lm` proposes for a mask, for an attack that lists its edits."""
        return MaskFiller(self._masked_lm(), candidates, min_confidence)

    def tagger(self) -> Tagger:
        """The part-of-speech `tagger`."""
        return self._load("tagger", lambda: load_tagger(self._resources.tagger))

    def part_of_speech(self, allow_verb_noun_swap: bool = True) -> SamePartOfSpeech:
        """A constraint that keeps a word's part of speech, by the `tagger`."""
        return SamePartOfSpeech(self.tagger(), allow_verb_noun_swap)

    def polarity(self) -> SamePolarity:
        """A constraint against antonyms in `wordnet`, and against changes of negation."""
        return SamePolarity(self._load("wordnet", swaps.wordnet))

    def similarity(self, threshold: float, **options: Any) -> Similarity:
        """A constraint on similarity by the `encoder`. The options are `SentenceEncoder`'s."""
        return Similarity(self._embedder(), threshold=threshold, **options)

    def converted(self, threshold: float, metric: str) -> float:
        """A `cosine` or `angular` threshold for the Universal Sentence Encoder, for `encoder`."""
        if self._resources.encoder == USE:
            return threshold
        cosine = math.cos(math.pi * (1 - threshold)) if metric == "angular" else threshold
        cosine = max(-1, min(1 - DISTANCE_SCALE * (1 - cosine), STRICTEST_COSINE))
        return 1 - math.acos(cosine) / math.pi if metric == "angular" else cosine

    def similarity_of(self, attack: ResourceUser) -> Any:
        """The constraint that the attack's `min_similarity` sets, if it has one."""
        if (threshold := attack.min_similarity) == "auto" and attack.published_similarity:
            threshold = self.converted(*attack.published_similarity)
        return None if threshold is None else attack.similarity_constraint(self, float(threshold))

    def recorded_similarity(
        self, attack: ResourceUser, original: AttackedText, final: AttackedText
    ) -> float | None:
        """For an example's record. None if the text is unchanged or the encoder is off."""
        if final.text == original.text or "encoder" not in attack.resources_used():
            return None
        if attack.min_similarity is None:  # the recipe has a constraint of its own
            before, after = self.similarity(0).embeddings(original, final)
            return float(torch.cosine_similarity(before, after))
        constraint = self.similarity_of(attack)
        if isinstance(constraint, Similarity):
            return constraint.to_record(original, final)
        return final.attack_attrs.get("similarity_score")

    def _masked_lm(self) -> MaskedLM:
        return self._load("masked_lm", lambda: MaskedLM(self._resources.masked_lm, self._device))

    def _embedder(self) -> SentenceEmbedder:
        return self._load(
            "encoder", lambda: SentenceEmbedder(self._resources.encoder, self._device)
        )

    def _load(self, resource: str, load: Callable[[], Loaded]) -> Loaded:
        if self._attack is not None and resource not in self._resources.used_by(self._attack):
            raise ValueError(f"Add {resource!r} to `uses` in the attack {self._attack.name}.")
        if resource not in self._loaded:
            self._loaded[resource] = load()
        return self._loaded[resource]
