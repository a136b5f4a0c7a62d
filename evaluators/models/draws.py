"""Querying a random classifier reproducibly, and attacking it fairly.

Two errors pull in opposite directions: noisy scores blind a search, and one lucky draw ends it.
So a search sees the mean logits over fixed draws, the same for every candidate of an example, and
a success counts only if fresh draws confirm it.
"""

import hashlib
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from evaluators.models.declarations import CheckedClassifier, declared, finite
from evaluators.models.shared_model import SharedModel
from evaluators.protocols import Example, Text

SEARCH_DRAWS = 32
CONFIRMING_DRAWS = 32
"""At least. A voting classifier confirms with as many as it predicts with."""
COPIES_AT_ONCE = 8192
CACHED_TALLIES = 20_000
NARROW_MARGIN = 1e-3


class Draws(NamedTuple):
    text: Text
    seed: int
    copies: int


class Tally(NamedTuple):
    mean_logits: np.ndarray
    votes: np.ndarray

    @property
    def log_shares(self) -> np.ndarray:
        """Half a vote is added to each class, so that none is infinite."""
        return np.log((self.votes + 0.5) / (self.votes + 0.5).sum()).astype(np.float32)


def seed_from(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(ascii(parts).encode()).digest()[:7])


def tally(logits: np.ndarray) -> Tally:
    """From the logits of one text's copies."""
    return Tally(
        finite(logits).mean(0, np.float32), np.bincount(logits.argmax(1), minlength=logits.shape[1])
    )


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch, and restore them afterwards."""
    python_state, numpy_generator = random.getstate(), get_bit_generator()
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(gpus):
        random.seed(seed)
        set_bit_generator(np.random.MT19937(seed))
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            set_bit_generator(numpy_generator)


class RandomModel:
    """A random classifier as a function of a text and a seed, which can be cached and shared."""

    def __init__(self, scores: CheckedClassifier) -> None:
        self._scores = scores
        self._sample = declared(scores.classifier, "sample")
        self._votes: int | None = declared(scores.classifier, "votes") if self._sample else None
        self.model: SharedModel[Any, Any] = SharedModel(
            self._tallies, shareable=True, cache_size=CACHED_TALLIES
        )

    @property
    def votes(self) -> int:
        """The forward passes of one prediction."""
        return self._votes or 1

    def predict(self, texts: Sequence[Text]) -> np.ndarray:
        """The classifier as it is deployed, with draws that depend on the text alone."""
        tallies = self.model([Draws(t, seed_from("predict", t), self.votes) for t in texts])
        return np.stack([t.log_shares if self._votes else t.mean_logits for t in tallies])

    def _tallies(self, requests: Sequence[Draws]) -> Iterator[Tally]:
        if not self._votes:
            for text, seed, copies in requests:
                # A call for each copy: a classifier may draw once per call, or merge equal texts.
                with seeded(seed):
                    rows = [self._scores.logits([text]) for _ in range(copies)]
                yield tally(torch.cat(rows).numpy())
            return
        for copies, run in groupby(requests, lambda request: request.copies):
            group, size = list(run), max(1, COPIES_AT_ONCE // copies)
            for start in range(0, len(group), size):
                texts, seeds, _ = zip(*group[start : start + size], strict=True)
                yield from map(tally, np.asarray(self._sample(texts, seeds, copies)))


class FixedDraws:
    """What the search on one example sees: a text's row is wrong only once that is confirmed."""

    def __init__(self, model: RandomModel, example: Example) -> None:
        self._random, self._example = model, example
        self._rows: dict[Text, np.ndarray] = {}
        self.forward_passes = 0
        """As if nothing were cached between examples or attacks."""

    def logits(self, texts: Sequence[Text]) -> np.ndarray:
        if new := [text for text in dict.fromkeys(texts) if text not in self._rows]:
            self._judge(new)
        return np.stack([self._rows[text] for text in texts])

    def _judge(self, texts: Sequence[Text]) -> None:
        model, (example_id, original, label) = self._random, self._example
        fixed = seed_from("search", example_id)
        tallies = model.model([Draws(text, fixed, SEARCH_DRAWS) for text in texts])
        # The vote can turn before the mean does, when a few copies are very sure.
        claims = [
            text
            for text, (mean, votes) in zip(texts, tallies, strict=True)
            if text != original and not mean.argmax() == votes.argmax() == label
        ]
        copies = max(model.votes, CONFIRMING_DRAWS)
        fresh = model.model([Draws(t, seed_from("confirm", example_id, t), copies) for t in claims])
        verdicts = {text: result.log_shares for text, result in zip(claims, fresh, strict=True)}
        self.forward_passes += SEARCH_DRAWS * len(texts) + copies * len(claims)
        if original in texts:  # so that an example is skipped if, and only if, it is wrong clean
            verdicts[original] = model.predict([original])[0]
            self.forward_passes += model.votes
        for text, result in zip(texts, tallies, strict=True):
            if text in verdicts and verdicts[text].argmax() != label:
                self._rows[text] = verdicts[text]
            else:
                self._rows[text] = _still_right(result.mean_logits, label)


def _still_right(row: np.ndarray, label: int) -> np.ndarray:
    """Let the label win narrowly, and by less the further it was behind: the search goes on."""
    if row.argmax() == label:
        return row
    row = row - row.max()
    row[label] = NARROW_MARGIN / (1 - row[label])
    return row
