"""The model under evaluation: one interface for every classifier, defended or not."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from evaluators.models.declarations import CheckedClassifier, Declarations, finite, has_plain_logits
from evaluators.models.draws import Draws, FixedDraws, RandomModel, seed_from, seeded
from evaluators.models.layouts import frozen_layout_of
from evaluators.models.packed import PackedClassifier, TokenRows, Tokens
from evaluators.models.screening import STRAINED, ScreeningClassifier, screening_pays
from evaluators.models.shared_model import SharedModel
from evaluators.models.threshold import Threshold
from evaluators.models.tokens import tokens_of_words
from evaluators.protocols import Classifier, Example, Gives, Text, Wrapper, fields_of, with_fields

CACHED_LOGITS = 20_000
PROBES: tuple[list[Text], ...] = (
    ["a short one", "and a rather longer sentence, to compare it with"],
    [("is this a pair?", "It is.")],
)
PROBE_COPIES = 4
RowModel = SharedModel[TokenRows, np.ndarray]


class Victim:
    """Any classifier will do; `evaluators.protocols.Classifier` says what it may declare.

    A deterministic one gets a cache and shared batches, and one of the BERT family also the packed
    forward pass. Both keep what the model was, so make a new victim when its weights change.
    """

    def __init__(self, classifier: Classifier, declarations: Declarations | None = None) -> None:
        declarations = declarations or Declarations.of(classifier)
        declarations.check(classifier)
        self.classifier: Any = classifier
        self.undefended: Any = classifier
        """The classifier inside any defences."""
        self.defences: tuple[Any, ...] = ()
        """From the innermost to the outermost."""
        self.gives: Gives = declarations.gives
        self.deterministic = bool(declarations.deterministic)
        self.is_random = declarations.deterministic is False
        """A classifier that declares nothing is neither deterministic nor random."""
        self._temperature = 1.0
        self.threshold: Threshold | None = None
        self._fields: Mapping[str, Any] = {}
        self._scores = scores = CheckedClassifier(classifier, declarations)
        self._random = RandomModel(scores) if self.is_random else None
        self._fixed_draws: FixedDraws | None = None
        self._is_plain = has_plain_logits(classifier) and self.deterministic
        can_pack = self._is_plain and self.gives != "labels"
        packed = _verified_packed(classifier) if can_pack else None
        self.is_packed = packed is not None
        device = getattr(getattr(classifier, "model", None), "device", "cpu")
        self.model: SharedModel[Any, np.ndarray] = SharedModel(
            packed or (lambda texts: scores.logits(texts).numpy()),
            shareable=self.deterministic or getattr(device, "type", "cpu") != "cpu",
            cache_size=CACHED_LOGITS,
        )
        if self._random:
            self.model = self._random.model
        self._row_model = _shared_rows(packed) if packed else None
        # Made on first use, since it holds another copy of the weights.
        self._screening = cache(partial(_verified_screening, classifier, packed))

    @classmethod
    def of(cls, classifier: "Classifier | Victim") -> "Victim":
        return classifier if isinstance(classifier, Victim) else cls(classifier)

    @classmethod
    def defended(cls, classifier: "Classifier | Victim", defence: Wrapper) -> "Victim":
        """The classifier behind the defence. Pass a defended victim to stack another on it."""
        if isinstance(classifier, Victim):
            scores, undefended, inner = (
                classifier._scores,
                classifier.undefended,
                classifier.defences,
            )
        else:
            scores, undefended, inner = (
                CheckedClassifier(classifier, Declarations.of(classifier)),
                classifier,
                (),
            )
        is_ours = has_plain_logits(scores.classifier) and scores.deterministic
        # A copy, so that a defence that replaces `logits` leaves the undefended model as it is.
        handed: Any = copy.copy(scores.classifier if is_ours else scores)
        if scores.deterministic is False:
            # The outermost victim seeds the draws. One that the defence makes must not fix them.
            handed.deterministic = None
        wrapped = defence.wrap(handed)
        if isinstance(wrapped, Victim):
            wrapped = wrapped._scores
        victim = cls(wrapped, _declarations_behind(defence, wrapped, scores))
        victim.undefended, victim.defences = undefended, (*inner, defence)
        return victim

    def at_temperature(self, temperature: float) -> "Victim":
        """The same model and cache, with its logits divided."""
        other = copy.copy(self)
        other._temperature = temperature
        return other

    def at_threshold(self, threshold: Threshold) -> "Victim":
        """The same model and cache, which now gives that class just where it passes."""
        other = copy.copy(self)
        other.threshold = threshold
        return other

    def screened(self) -> "Victim":
        """The same predictions with rougher scores, where that is quicker. Otherwise itself."""
        # Screening is exact only where the highest two logits are close.
        if self.threshold or (screening := self._screening()) is None:
            return self
        other = copy.copy(self)
        other.model, other._row_model = screening[0], screening[2]
        return other

    def strains_screening(self, inputs: Sequence[Any]) -> bool:
        """Whether rounding uses so much of its allowance on these that others may exceed it."""
        screening = None if self.threshold else self._screening()
        return screening is not None and not (screening[1].errors(inputs) < STRAINED).all()

    def for_example(self, example: Example) -> "Victim":
        """What one search, or one replay, should query. Its texts get the row's other fields. A
        random victim's draws are fixed, and a wrong answer is one that fresh draws confirm."""
        if self._random is None and not fields_of(example.text):
            return self
        other = copy.copy(self)
        other._fields = fields_of(example.text)
        other._fixed_draws = FixedDraws(self._random, example) if self._random else None
        return other

    @property
    def forward_passes(self) -> int | None:
        """What a random victim has spent since `for_example`. None for any other."""
        return self._fixed_draws.forward_passes if self._fixed_draws else None

    def logits(self, texts: Sequence[Text]) -> Tensor:
        """One row per text. A victim that gives labels has 1 at its answer and 0 elsewhere."""
        return self.logits_of(self.inputs(texts))

    def inputs(self, texts: Sequence[Text]) -> Sequence[Hashable]:
        """What the model gets for each text. Texts with equal inputs have equal logits."""
        if self.is_packed:
            return _tokens(self.classifier, texts)
        plain: list[Text] = [t if isinstance(t, str) else (t[0], t[1]) for t in texts]
        return [with_fields(text, self._fields) for text in plain]

    def logits_of(self, inputs: Sequence[Any]) -> Tensor:
        if self._fixed_draws:
            logits = self._fixed_draws.logits(inputs)
        else:
            logits = self._random.predict(inputs) if self._random else np.stack(self.model(inputs))
        return torch.from_numpy(self._decided(logits)) / self._temperature

    def logits_of_rows(self, rows: TokenRows) -> np.ndarray:
        """For a victim that `is_packed`. Nothing is cached, but searches still share batches."""
        assert self._row_model is not None
        return self._decided(self._row_model([rows])[0]) / self._temperature

    def _decided(self, logits: np.ndarray) -> np.ndarray:
        return self.threshold.applied(finite(logits)) if self.threshold else finite(logits)

    def count_votes(self, text: Text, copies: int, seed: str) -> list[int]:
        """For a random victim, how many of so many fresh copies get each class."""
        if self._random is None:
            raise ValueError("Only a random victim has votes to count.")
        return self._random.model([Draws(text, seed_from("count", seed), copies)])[0].votes.tolist()

    def tokens_read(self, text: Text) -> Sequence[Hashable]:
        """The tokens that the undefended model reads, or all words if it does not tell."""
        if hasattr(self.undefended, "tokens_read"):
            return self.undefended.tokens_read(text)
        return (text if isinstance(text, str) else " ".join(text)).split()

    def is_truncated(self, text: Text) -> bool:
        """Whether the undefended model says that it reads only a part of the text."""
        return hasattr(self.undefended, "is_truncated") and self.undefended.is_truncated(text)

    def words_read(self, text: Text, words: Sequence[str], field: int | None = None) -> list[bool]:
        """For each word, False if truncation is known to keep the model from reading it.

        The words are in reading order: those of one `field` (0 or 1), or else of the whole text.
        An edit that saves tokens can bring a word into view, so ask again after making one.
        """
        if not self._is_plain:
            return [True] * len(words)
        spans = self.classifier.token_spans(text)
        if len(spans) < self.classifier.max_length:
            return [True] * len(words)
        return [bool(tokens) for tokens in tokens_of_words(text, words, spans, field)]

    def word_gradients(
        self,
        text: Text,
        words: Sequence[str],
        label: int,
        field: int | None = None,
        of: Literal["margin", "loss"] = "margin",
    ) -> Tensor:
        """One row per word: the gradient at its input embeddings, summed over its tokens.

        The margin is the label's logit less the highest other. A word that is not read has zeros.
        Replacing a word changes the value by about (new − old) · row, with `word_vectors`.
        """
        classifier = self._differentiable()
        gradients = torch.as_tensor(classifier.token_gradients(text, label, of))
        rows = gradients.new_zeros(len(words), gradients.shape[1])
        spans = classifier.token_spans(text)
        for index, tokens in enumerate(tokens_of_words(text, words, spans, field)):
            rows[index] = gradients[tokens].sum(0)
        return rows

    def word_vectors(self, words: Sequence[str]) -> Tensor:
        """One row per word: the mean input embedding of its tokens."""
        return torch.as_tensor(self._differentiable().word_vectors(words))

    def _differentiable(self) -> Any:
        if self.gives != "gradients":
            raise ValueError(f"This needs the victim's gradients, and it gives only {self.gives}.")
        return self.classifier


def _tokens(classifier: Any, texts: Sequence[Text]) -> list[Tokens]:
    return [Tokens.of(row) for row in classifier.tokenise(texts)]


def _verified_packed(classifier: Any) -> PackedClassifier | None:
    """The packed pass, if it gives the classifier's own logits: the model may have been altered."""
    if not (layout := frozen_layout_of(classifier.model)):
        return None
    packed = PackedClassifier(classifier.model, layout)
    for texts in PROBES:
        expected = classifier.logits(texts).detach().cpu().numpy()
        if not np.allclose(packed(_tokens(classifier, texts)), expected, rtol=1e-4, atol=1e-5):
            return None
    return packed


def _verified_screening(
    classifier: Any, packed: PackedClassifier | None
) -> tuple[SharedModel[Tokens, np.ndarray], ScreeningClassifier, RowModel] | None:
    """None also for a model that rounding moves too much, going by a few texts."""
    if packed is None or not screening_pays(classifier.model):
        return None
    if not (layout := frozen_layout_of(classifier.model)):
        return None
    screening = ScreeningClassifier(classifier.model, layout, packed)
    if not all((screening.errors(_tokens(classifier, texts)) < 0.1).all() for texts in PROBES):
        return None
    return (
        SharedModel(screening, shareable=True, cache_size=CACHED_LOGITS),
        screening,
        _shared_rows(screening),
    )


def _shared_rows(model: Callable[[TokenRows], np.ndarray]) -> RowModel:
    def compute(blocks: Sequence[TokenRows]) -> list[np.ndarray]:
        return np.split(model(TokenRows.joined(blocks)), np.cumsum([*map(len, blocks)])[:-1])

    return SharedModel(compute, shareable=True, cache_size=1)


def _declarations_behind(
    defence: Wrapper, wrapped: Classifier, inner: CheckedClassifier
) -> Declarations:
    """The defence's declarations, weakened by those of the model inside it."""
    gives = defence.gives
    if inner.labels_only and gives == "gradients":
        raise ValueError(f"The defence {defence.name} gives gradients, but its model only labels.")
    wrapper = Declarations.of(wrapped) if hasattr(wrapped, "logits") else None
    if wrapper is None:
        raise TypeError(
            f"`wrap` of the defence {defence.name} must return an object with `logits`."
        )
    if wrapper.gives == "labels" or inner.labels_only:
        gives = "labels"
    deterministic = defence.deterministic
    # A defence may alter and return the very object that it got, whose declaration is then stale.
    if deterministic is None and not (
        has_plain_logits(wrapped) or isinstance(wrapped, CheckedClassifier)
    ):
        deterministic = wrapper.deterministic
    declarations = Declarations(gives, deterministic, wrapper.classes)
    if deterministic is False or inner.deterministic is False:
        return declarations._replace(deterministic=False)
    if _answers_vary(CheckedClassifier(wrapped, declarations)):
        if defence.deterministic and inner.deterministic:
            raise ValueError(
                f"The defence {defence.name} is declared deterministic, but gave two answers for "
                "one text. Set `deterministic = False`."
            )
        return declarations._replace(deterministic=False)
    return declarations._replace(deterministic=deterministic and inner.deterministic)


def _answers_vary(scores: CheckedClassifier) -> bool:
    """Whether the same batch gets other scores under another seed."""
    for texts in PROBES:
        answers = []
        try:
            for seed in (0, 1):
                with seeded(seed):
                    answers.append(scores.logits(texts * PROBE_COPIES))
        except Exception:  # it may take only pairs, or only single texts; real faults show later
            continue
        return not torch.allclose(answers[0], answers[1], rtol=1e-4, atol=1e-5, equal_nan=True)
    return False
