"""A model's size, read from its configuration."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Shape(NamedTuple):
    width: int
    layers: int
    vocabulary: int
    reading_share: float
    """Of the layers, that a prompt's tokens pass through: an encoder-decoder has two stacks."""

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Shape":
        def first(*names: str) -> int:
            return next((config[name] for name in names if isinstance(config.get(name), int)), 0)

        layers = first("num_hidden_layers", "num_layers", "n_layers", "n_layer", "encoder_layers")
        width = first("hidden_size", "d_model", "dim", "n_embd")
        stacks = 2 if config.get("is_encoder_decoder") else 1
        return cls(width, layers * stacks, first("vocab_size"), 1 / stacks)

    @property
    def weights(self) -> int:
        return self.width * (12 * self.width * self.layers + self.vocabulary)
