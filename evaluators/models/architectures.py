"""What sets some of transformers' architectures apart. `benchmarks.architectures` finds it out."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

WHOLE = 1_000_000
"""The length limit of a model that has none."""
ENCODER_NAMES = ("encoder", "text_encoder")
SEE_PADDING = frozenset(
    {
        "convbert",
        "doge",
        "fnet",
        "funnel",
        "mobilebert",
        "nystromformer",
        "t5gemma",
        "t5gemma2",
        "yoso",
        "zamba2",
    }
)
"""Padding changes their logits, so they classify in batches of one length."""
UNSUPPORTED = {
    "has no table of word embeddings that we can reach": ("canine", "fsmt", "perceiver"),
    "reads pages or tables, not plain text": (
        "layoutlmv2",
        "layoutlmv3",
        "lilt",
        "markuplm",
        "tapas",
    ),
    "reads speech": ("granite_speech", "qwen2_audio", "voxtral"),
    "needs NVIDIA's quantisation toolkit": ("qdqbert",),
}
UNTRAINABLE = {
    "has quantised embeddings": ("ibert",),
    "has no attention without a CUDA kernel of its own": ("mra",),
    "takes only certain lengths or batches in training": ("reformer", "transfo-xl"),
    "predicts several tokens at once": ("prophetnet", "xlm-prophetnet"),
}
NEW_IN_5 = {"rope_parameters": None, "scale_decoder_outputs": True}
"""Settings that transformers 4 ignores, each with the value at which that does no harm."""
SKIP_TWO_POSITIONS = frozenset(
    {"camembert", "data2vec-text", "ernie_m", "esm", "ibert", "longformer", "luke", "mpnet"}
    | {"roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "xmod"}
)


def obstacle(model_type: str, trains: bool) -> str | None:
    """Why such a model cannot be used, as the end of a sentence."""
    reasons = UNSUPPORTED | (UNTRAINABLE if trains else {})
    return next((reason for reason, kinds in reasons.items() if model_type in kinds), None)


def pads_left(model_type: str | None) -> bool:
    """XLNet's head reads the last place of a row, whether a token or padding stands there."""
    return model_type == "xlnet"


def accepted(inputs: Mapping[str, Tensor], model_type: str) -> Mapping[str, Tensor]:
    """FNet has no attention, and so takes no mask."""
    if model_type == "fnet":
        return {name: values for name, values in inputs.items() if name != "attention_mask"}
    return inputs


def word_embeddings_of(model: Any) -> nn.Embedding:
    """The layer through which the input is read. An encoder-decoder has a second for its output."""
    if model.config.is_encoder_decoder:
        modules = model.named_modules()
        model = next(m for name, m in modules if name.rpartition(".")[2] in ENCODER_NAMES)
    return model.get_input_embeddings()


def laid_out_like(words: Tensor, values: Tensor, model_type: str) -> Tensor:
    """Per-token values of shape (texts, tokens, width), as this architecture embeds its input:
    XLNet puts the tokens first, and Longformer and its like pad to a multiple of their window."""
    if values.ndim != 3:
        return values
    if model_type == "xlnet":
        return values.transpose(0, 1)
    spare = words.shape[1] - values.shape[1]
    return functional.pad(values, (0, 0, 0, spare)) if spare > 0 and values.shape[1] > 1 else values


def token_limit(config: Mapping[str, Any], side: str = "encoder") -> int | None:
    """The most tokens that its positions allow."""
    config = config[side] if isinstance(config.get(side), Mapping) else config
    config = config.get("text_config") or config
    names = f"max_{side}_position_embeddings", "max_position_embeddings", "n_positions"
    positions = next((config[name] for name in names if config.get(name)), 0)
    limit = positions - 2 * (config.get("model_type") in SKIP_TWO_POSITIONS)
    return limit if limit > 0 else None


def input_limit(config: Mapping[str, Any], output_tokens: int = 0) -> int:
    """The longest input that it can read. A decoder-only model needs room for its output too."""
    if (limit := token_limit(config)) is None:
        return WHOLE
    return limit if config.get("is_encoder_decoder") else limit - output_tokens


def output_limit(config: Mapping[str, Any]) -> int:
    """The longest output to allow for. A decoder-only model keeps half its places for the input."""
    if (limit := token_limit(config, "decoder")) is None:
        return WHOLE
    return limit - 1 if config.get("is_encoder_decoder") else limit // 2


WIDE = 256
"""From this hidden size on, a step's time goes into the layers' matrix products."""


def is_wide(config: Mapping[str, Any]) -> bool:
    config = config.get("text_config") or config
    widths = (config.get(name) for name in ("hidden_size", "d_model", "dim", "n_embd"))
    return next((width for width in widths if isinstance(width, int)), 0) >= WIDE


SHORTEST_LIMIT = 128
"""No length that is fitted to the data is below so many tokens."""


def vocabulary_of(config: Any) -> int | None:
    return getattr(config.get_text_config(), "vocab_size", None)


def quantisation_of(config: Mapping[str, Any]) -> str | None:
    """The method by which its weights are quantised, if they are."""
    found = config.get("quantization_config") or config.get("quantization")
    return str(found.get("quant_method", "an unnamed method")) if isinstance(found, dict) else None


def misreading(config: Mapping[str, Any]) -> str | None:
    """Why the installed transformers would misread this config.json, as the end of a sentence."""
    if not version("transformers").startswith("4."):
        return None
    for part in (config, *(value for value in config.values() if isinstance(value, Mapping))):
        for name, harmless in NEW_IN_5.items():
            if part.get(name, harmless) != harmless:
                return (
                    f"was saved by transformers 5, and transformers 4 would ignore its `{name}`. "
                    "Upgrade with: pip install --upgrade 'transformers>=5'"
                )
    return None
