"""Cutting a target text into segments, for S²R²."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import torch
from torch.nn import functional

from evaluators.models.loading import load_tokenizer, load_trained
from trainers.examples import Example

SEGMENTER_VERSION = 1
MIN_TOKENS = 3
WINDOW_WORDS = 4
MAX_TOKENS = 512
PUNCTUATION = re.compile(r"[;!?]|(?<!\d)[.,:]|[.,:](?!\d)")  # but not inside 1,000.5 or 12:30


def punctuation_cuts(text: str) -> tuple[int, ...]:
    return tuple(match.end() for match in PUNCTUATION.finditer(text))


def segment_ids(token_offsets: Sequence[int | None], cuts: Sequence[int]) -> list[int]:
    """Each token's segment, or -1 for a special token, whose offset is None.

    A piece of under three tokens joins the piece before it, or the next if it is the first.
    """
    pieces = [bisect_right(cuts, offset) for offset in token_offsets if offset is not None]
    sizes: list[int] = []
    for _, piece in groupby(pieces):
        size = len(list(piece))
        if sizes and min(size, sizes[-1]) < MIN_TOKENS:
            sizes[-1] += size
        else:
            sizes.append(size)
    ids = (segment for segment, size in enumerate(sizes) for _ in range(size))
    return [-1 if offset is None else next(ids) for offset in token_offsets]


class ModelSegmenter:
    """Cuts where a T5 encoder's states change most, in the manner of TextTiling.

    The S²R² paper says only that a T5 model segments. Here each gap between words is scored by the
    cosine distance between the mean states of the four words on either side, and a gap is cut if
    its score is above the text's mean and above its neighbours'.
    """

    def __init__(self, path: str | Path, device: str = "cpu") -> None:
        self.tokenizer = load_tokenizer(path)
        self.model = load_trained("TextEncoding", path).to(device)

    def cuts(self, texts: Sequence[str]) -> list[tuple[int, ...]]:
        return [self._cuts(text) for text in texts]

    @torch.no_grad()
    def _cuts(self, text: str) -> tuple[int, ...]:
        encoded = self.tokenizer(
            text, truncation=True, max_length=MAX_TOKENS, return_offsets_mapping=True
        )
        ends = [match.end() for match in re.finditer(r"\S+", text)]
        tokens: dict[int, list[int]] = {}
        for position, (start, end) in enumerate(encoded["offset_mapping"]):
            if start < end <= len(text.rstrip()):
                tokens.setdefault(ends[bisect_right(ends, end - 1)], []).append(position)
        if len(tokens) < 2 * WINDOW_WORDS:
            return ()
        ids = torch.tensor([encoded["input_ids"]], device=self.model.device)
        states = self.model(input_ids=ids).last_hidden_state[0]
        words = torch.stack([states[positions].mean(0) for positions in tokens.values()])
        word_ends = list(tokens)
        return tuple(word_ends[gap - 1] for gap in topic_shifts(words))


def with_model_cuts(
    examples: Sequence[Example], model: str | None, device: str
) -> Sequence[Example]:
    """The examples with their targets cut by this model, unless they have their cuts already."""
    if not model or all(example.cuts is not None for example in examples):
        return examples
    cuts = ModelSegmenter(model, device).cuts([str(example.label) for example in examples])
    return [example._replace(cuts=ends) for example, ends in zip(examples, cuts, strict=True)]


def topic_shifts(words: torch.Tensor) -> list[int]:
    """The words before which the meaning shifts, given one state per word."""
    windows = words.unfold(0, WINDOW_WORDS, 1).mean(-1)
    scores = 1 - functional.cosine_similarity(windows[:-WINDOW_WORDS], windows[WINDOW_WORDS:])
    padded = functional.pad(scores, (1, 1), value=-1)
    peaks = (scores > padded[:-2]) & (scores >= padded[2:]) & (scores > scores.mean())
    return [WINDOW_WORDS + index for index in peaks.nonzero().flatten().tolist()]
