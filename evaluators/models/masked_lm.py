"""A masked language model's likeliest tokens, at the few positions that are asked for."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from evaluators.models.layouts import frozen_layout_of
from evaluators.models.loading import load_tokenizer, load_trained
from evaluators.models.packed import FrozenLinear, PackedEncoder, Tokens, pad_rows
from evaluators.models.shared_model import SharedModel

MAX_LENGTH = 512
CACHED_PREDICTIONS = 5_000
WORD_PIECE_STYLES = {"bert": "bert", "distilbert": "bert", "roberta": "roberta"}
"""The supported architectures, and whose way of marking word pieces each has."""


class Query(NamedTuple):
    tokens: Tokens
    positions: range
    candidates: int


class Answer(NamedTuple):
    """One row per position, likeliest first."""

    ids: list[list[int]]
    probabilities: torch.Tensor

    @classmethod
    def of(cls, logits: torch.Tensor, count: int) -> "Answer":
        ids = logits.topk(min(count, logits.shape[1])).indices
        return cls(ids.tolist(), logits.softmax(1).gather(1, ids).cpu())


class MaskedLM:
    def __init__(self, source: str, device: str) -> None:
        self.tokenizer, model = load_tokenizer(source), load_trained("MaskedLM", source)
        layout = frozen_layout_of(model.to(device).requires_grad_(False))
        if layout is None or model.config.model_type not in WORD_PIECE_STYLES:
            raise ValueError(f"The masked_lm {source} is not a standard BERT or RoBERTa.")
        self.word_piece_style = WORD_PIECE_STYLES[model.config.model_type]
        self._max_length = min(
            MAX_LENGTH, self.tokenizer.model_max_length, model.config.max_position_embeddings
        )
        self._encoder = PackedEncoder(model, layout)
        dense, self._norm, vocabulary = map(model.get_submodule, layout.masked_lm_parts)
        self._dense, self._vocabulary = FrozenLinear(dense), FrozenLinear(vocabulary)
        self.model = SharedModel(self._predict, shareable=True, cache_size=CACHED_PREDICTIONS)

    def token_ids(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, truncation=True, max_length=self._max_length)

    def likeliest(self, ids: Sequence[int], positions: range, count: int) -> list[list[str]]:
        """For each position of the unmasked text, `count` tokens, likeliest first."""
        (answer,) = self.model([Query(Tokens.of({"input_ids": ids}), positions, count)])
        return [self.tokenizer.convert_ids_to_tokens(row) for row in answer.ids]

    def probabilities(
        self, ids: Sequence[int], position: int, count: int
    ) -> list[tuple[str, float]]:
        """The `count` likeliest tokens at one position, each with its probability."""
        query = Query(Tokens.of({"input_ids": ids}), range(position, position + 1), count)
        (answer,) = self.model([query])
        tokens = self.tokenizer.convert_ids_to_tokens(answer.ids[0])
        return list(zip(tokens, answer.probabilities[0].tolist(), strict=True))

    @torch.no_grad()
    def _predict(self, queries: Sequence[Query]) -> list[Answer]:
        texts = list(dict.fromkeys(query.tokens for query in queries))
        states = dict(zip(texts, self._encoder.all_states(texts), strict=True))
        wanted = [states[q.tokens][q.positions.start : q.positions.stop] for q in queries]
        rows = torch.cat(wanted)
        logits = self._vocabulary(self._norm(self._dense.then_gelu(pad_rows(rows))))[: len(rows)]
        parts = logits.split([len(part) for part in wanted])
        return [Answer.of(p, q.candidates) for p, q in zip(parts, queries, strict=True)]
