"""A BERT-family forward pass without any padding.

All texts' tokens are stacked into one matrix for the linear layers. Attention runs once per length
on a CPU, and in one masked call on a GPU. On one CPU thread a text's result is the same to the last
bit whatever it is batched with. With more threads, torch's attention kernel may sum in another
order, which moves the last bits.
"""

import copy
import platform
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from evaluators.models.layouts import EncoderLayout, LayerParts, embed

ROW_MULTIPLE = 16
HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")
TOKENS_PER_PASS = {"cpu": 1024, "cuda": 32768}


def pad_rows(rows: Tensor) -> Tensor:
    """Round the row count up. Kernels for a few rows sum in another order, so a row's result would
    depend on its batch; and oneDNN compiles a kernel for every shape that it meets."""
    spare = -len(rows) % ROW_MULTIPLE
    return functional.pad(rows, (0, 0, 0, spare)) if spare else rows


@cache
def onednn_works(dtype: torch.dtype = torch.float32) -> bool:
    """Whether torch's private oneDNN operators still exist, and compute what they did."""
    rows = torch.linspace(-1, 1, ROW_MULTIPLE * 8, dtype=dtype).reshape(-1, 8)
    weight, bias = rows[:4].clone(), rows[0, :4].clone()
    try:
        reordered = torch.ops.mkldnn._reorder_linear_weight(weight, 256)
        result = torch.ops.mkldnn._linear_pointwise(rows, reordered, bias, "gelu", [], "none")
        expected = functional.gelu(functional.linear(rows, weight, bias))
        tolerance = 1e-5 if dtype == torch.float32 else 100 * torch.finfo(dtype).eps
        return torch.allclose(result, expected, atol=tolerance)
    except (AttributeError, RuntimeError, TypeError):
        return False


class FrozenLinear:
    """One or more layers side by side. On x86 the weights are laid out for oneDNN once."""

    def __init__(self, *layers: nn.Linear, dtype: torch.dtype = torch.float32) -> None:
        self._dtype = dtype
        self._weight = torch.cat([layer.weight.detach() for layer in layers]).to(dtype)
        self._bias = torch.cat([layer.bias.detach() for layer in layers]).to(dtype)
        self._onednn = HAS_ONEDNN and self._weight.device.type == "cpu" and onednn_works(dtype)
        if self._onednn:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, 256)

    def __call__(self, rows: Tensor) -> Tensor:
        """In float32, whatever the product was taken in."""
        if self._onednn:
            return self._fused(rows, "none", "").float()
        return functional.linear(rows.to(self._dtype), self._weight, self._bias).float()

    def then_gelu(self, rows: Tensor) -> Tensor:
        return self._fused(rows, "gelu", "none") if self._onednn else functional.gelu(self(rows))

    def _fused(self, rows: Tensor, activation: str, approximation: str) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(
            rows.to(self._dtype), self._weight, self._bias, activation, [], approximation
        )


class Tokens(NamedTuple):
    """One tokenised text, compact and hashable."""

    ids: bytes
    types: bytes

    @classmethod
    def of(cls, row: Mapping[str, Sequence[int]]) -> "Tokens":
        types = row.get("token_type_ids", ())
        return cls(
            array("i", row["input_ids"]).tobytes(),
            array("i", types if any(types) else ()).tobytes(),
        )

    @property
    def length(self) -> int:
        return len(self.ids) // 4


@dataclass(frozen=True, eq=False)
class TokenRows:
    """Many tokenised texts, end to end. Arrays spare a large search any work for each text."""

    ids: np.ndarray
    types: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, texts: "Sequence[Tokens] | TokenRows") -> "TokenRows":
        if isinstance(texts, TokenRows):
            return texts
        ids = b"".join(text.ids for text in texts)
        types = b"".join(text.types.ljust(len(text.ids), b"\0") for text in texts)
        lengths = np.array([text.length for text in texts], np.int64)
        return cls(np.frombuffer(ids, np.int32), np.frombuffer(types, np.int32), lengths)

    @classmethod
    def joined(cls, parts: Sequence["TokenRows"]) -> "TokenRows":
        return cls(
            *map(np.concatenate, zip(*((p.ids, p.types, p.lengths) for p in parts), strict=True))
        )

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, rows: np.ndarray) -> "TokenRows":
        places = runs_from((self.lengths.cumsum() - self.lengths)[rows], self.lengths[rows])
        return TokenRows(self.ids[places], self.types[places], self.lengths[rows])


Tokenised = Sequence[Tokens] | TokenRows


def runs_from(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For each start, so many numbers from it on."""
    return np.repeat(starts - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum())


class Run(NamedTuple):
    """Neighbouring texts of one length, and their rows in the stacked matrix."""

    texts: int
    length: int
    rows: slice

    def of(self, states: Tensor) -> Tensor:
        return states[self.rows].unflatten(0, (self.texts, self.length))


class Spread(NamedTuple):
    """The stacked rows as a padded batch. On a GPU, padding costs less than a call per length."""

    rows: Tensor
    """(texts, longest): each token's row. Padding repeats that of the text's first token."""
    is_real: Tensor
    places: Tensor
    """For each row, its place in the flattened batch."""

    @classmethod
    def of(cls, lengths: np.ndarray, device: torch.device) -> "Spread":
        columns = np.arange(lengths.max())
        is_real = columns < lengths[:, None]
        rows = (lengths.cumsum() - lengths)[:, None] + columns * is_real
        parts = rows, is_real, np.flatnonzero(is_real)
        return cls(*(torch.from_numpy(part).to(device, non_blocking=True) for part in parts))


class Layer:
    def __init__(self, parts: LayerParts, heads: int, dtype: torch.dtype) -> None:
        self.heads = heads
        frozen = partial(FrozenLinear, dtype=dtype)
        self.query, self.key_value = frozen(parts.query), frozen(parts.key, parts.value)
        self.attention_output, self.attention_norm = (
            frozen(parts.attention_output),
            parts.attention_norm,
        )
        self.intermediate, self.output = frozen(parts.intermediate), frozen(parts.output)
        self.output_norm = parts.output_norm

    def __call__(self, states: Tensor, runs: Sequence[Run], first_only: bool) -> Tensor:
        """With `first_only`, one row per text: nothing but keys and values for the other tokens."""
        keys_values = self.key_value(states)
        query_runs = runs
        if first_only:
            states = pad_rows(torch.cat([run.of(states)[:, 0] for run in runs]))
            query_runs = _runs([(run.texts, 1) for run in runs])
        queries = self.query(states)
        for run, query_run in zip(runs, query_runs, strict=True):
            key, value = (
                run.of(keys_values).unflatten(2, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
            )
            query = query_run.of(queries).unflatten(2, (self.heads, -1)).transpose(1, 2)
            query.copy_(functional.scaled_dot_product_attention(query, key, value))
        return self._after_attention(queries, states)

    def on_spread(self, states: Tensor, spread: Spread, first_only: bool) -> Tensor:
        keys_values = self.key_value(states)[spread.rows]
        key, value = keys_values.unflatten(2, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
        states = states[spread.rows[:, 0]] if first_only else states
        queries = self.query(states)[:, None] if first_only else self.query(states)[spread.rows]
        query = queries.unflatten(2, (self.heads, -1)).transpose(1, 2)
        mask = spread.is_real[:, None, None]
        read = functional.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2)
        read = read.flatten(2).flatten(0, 1)
        return self._after_attention(read if first_only else read[spread.places], states)

    def _after_attention(self, read: Tensor, states: Tensor) -> Tensor:
        states = self.attention_norm(self.attention_output(read).add_(states))
        return self.output_norm(self.output(self.intermediate.then_gelu(states)).add_(states))


class PackedEncoder:
    def __init__(
        self, model: Any, layout: EncoderLayout, dtype: torch.dtype = torch.float32
    ) -> None:
        """`dtype` is that of the linear layers' products. All else stays in float32."""
        body = model.base_model
        self.device: torch.device = model.device
        # A copy that shares the weights, so that its dropout is off and the caller's is untouched.
        weights = {id(weight): weight for weight in body.embeddings.parameters()}
        embeddings = copy.deepcopy(body.embeddings, weights).eval()
        self._embeddings = partial(embed, body, embeddings=embeddings)
        heads = model.config.num_attention_heads
        self._layers = [Layer(parts, heads, dtype) for parts in layout.layers_of(model)]

    def first_states(self, texts: Tokenised) -> Tensor:
        """The last layer's state at each text's first token."""
        passes = list(self._passes(TokenRows.of(texts), first_only=True))
        order = np.concatenate([indices for indices, _, _ in passes]).argsort()
        firsts = torch.cat([states[: len(indices)] for indices, states, _ in passes])
        return firsts[torch.from_numpy(order).to(self.device, non_blocking=True)]

    def mean_states(self, texts: Tokenised) -> Tensor:
        return torch.stack(self._each(texts, lambda states: states.mean(1)))

    def all_states(self, texts: Tokenised) -> list[Tensor]:
        return self._each(texts, lambda states: states)

    def _each(self, texts: Tokenised, pool: Callable[[Tensor], Tensor]) -> list[Tensor]:
        results: dict[int, Tensor] = {}
        for indices, states, runs in self._passes(TokenRows.of(texts), first_only=False):
            pooled = (row for run in runs for row in pool(run.of(states)))
            results.update(zip(indices.tolist(), pooled, strict=True))
        return [results[index] for index in range(len(texts))]

    @torch.no_grad()
    def _passes(
        self, texts: TokenRows, first_only: bool
    ) -> Iterator[tuple[np.ndarray, Tensor, list[Run]]]:
        """For each pass, which texts it took, and the last layer's states."""
        limit = TOKENS_PER_PASS.get(self.device.type, TOKENS_PER_PASS["cpu"])
        order = texts.lengths.argsort(kind="stable")
        texts, start = texts.take(order), 0
        edges = np.append(0, texts.lengths.cumsum())
        while start < len(texts):
            end = max(start + 1, int(edges.searchsorted(edges[start] + limit, "right")) - 1)
            own, lengths = slice(edges[start], edges[end]), texts.lengths[start:end]
            columns = np.stack([texts.ids[own], texts.types[own]])
            runs = _runs([(len(list(same)), length) for length, same in groupby(lengths.tolist())])
            if self.device.type == "cpu":
                groups = (columns[:, run.rows].reshape(2, run.texts, -1) for run in runs)
                states = pad_rows(torch.cat([self._embed(group) for group in groups]))
                for layer in self._layers:
                    states = layer(states, runs, first_only and layer is self._layers[-1])
            else:
                states = self._spread_pass(columns, lengths, first_only)
            yield order[start:end], states, runs
            start = end

    def _spread_pass(self, columns: np.ndarray, lengths: np.ndarray, first_only: bool) -> Tensor:
        spread = Spread.of(lengths, self.device)
        padded = np.zeros((2, len(lengths), lengths.max()), columns.dtype)
        padded[:, np.arange(lengths.max()) < lengths[:, None]] = columns
        states = self._embed(padded)[spread.places]
        for layer in self._layers:
            states = layer.on_spread(states, spread, first_only and layer is self._layers[-1])
        return states

    def _embed(self, columns: np.ndarray) -> Tensor:
        """From the ids and the types of some texts of one width, to a row for each token."""
        names = ("input_ids", "token_type_ids")[: 1 + bool(columns[1].any())]
        values = (torch.from_numpy(column.astype(np.int64)) for column in columns)
        inputs = {
            n: v.to(self.device, non_blocking=True) for n, v in zip(names, values, strict=False)
        }
        return self._embeddings(inputs).flatten(0, 1)


class PackedClassifier:
    def __init__(
        self, model: Any, layout: EncoderLayout, dtype: torch.dtype = torch.float32
    ) -> None:
        self._encoder = PackedEncoder(model, layout, dtype)
        self._activation = layout.classifier_activation
        self._dense, self._out = (
            FrozenLinear(model.get_submodule(path)) for path in layout.classifier_parts
        )

    def __call__(self, texts: Tokenised) -> np.ndarray:
        return self.logits(self.features(texts))[: len(texts)]

    @torch.no_grad()
    def features(self, texts: Tokenised) -> Tensor:
        """What the last layer gets: a row for each text, and then padding."""
        return self._activation(self._dense(pad_rows(self._encoder.first_states(texts))))

    @torch.no_grad()
    def logits(self, features: Tensor) -> np.ndarray:
        return self._out(features).cpu().numpy()


def _runs(shapes: Sequence[tuple[int, int]]) -> list[Run]:
    runs, start = [], 0
    for texts, length in shapes:
        runs.append(Run(texts, length, slice(start, start + texts * length)))
        start += texts * length
    return runs
