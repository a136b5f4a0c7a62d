"""Where each architecture of the BERT family keeps the same parts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Layout:
    layers: str
    layer_parts: tuple[str, ...]
    """Query, key, value, attention output, its norm; feed-forward in, out, its norm."""
    classifier_parts: tuple[str, str]
    classifier_activation: Callable[[Tensor], Tensor]
    masked_lm_parts: tuple[str, str, str]
    """Dense layer, its norm, projection to the vocabulary."""


BERT = Layout(
    layers="encoder.layer",
    layer_parts=(
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
        "attention.output.dense",
        "attention.output.LayerNorm",
        "intermediate.dense",
        "output.dense",
        "output.LayerNorm",
    ),
    classifier_parts=("bert.pooler.dense", "classifier"),
    classifier_activation=torch.tanh,
    masked_lm_parts=(
        "cls.predictions.transform.dense",
        "cls.predictions.transform.LayerNorm",
        "cls.predictions.decoder",
    ),
)
ROBERTA = replace(
    BERT,
    classifier_parts=("classifier.dense", "classifier.out_proj"),
    masked_lm_parts=("lm_head.dense", "lm_head.layer_norm", "lm_head.decoder"),
)
DISTILBERT = Layout(
    layers="transformer.layer",
    layer_parts=(
        "attention.q_lin",
        "attention.k_lin",
        "attention.v_lin",
        "attention.out_lin",
        "sa_layer_norm",
        "ffn.lin1",
        "ffn.lin2",
        "output_layer_norm",
    ),
    classifier_parts=("pre_classifier", "classifier"),
    classifier_activation=torch.relu,
    masked_lm_parts=("vocab_transform", "vocab_layer_norm", "vocab_projector"),
)
LAYOUTS = {"bert": BERT, "roberta": ROBERTA, "xlm-roberta": ROBERTA, "distilbert": DISTILBERT}


def layout_of(model: Any) -> Layout | None:
    """None unless this is one of transformers' own float32 models, in its usual configuration."""
    if not type(model).__module__.startswith("transformers.") or model.dtype != torch.float32:
        return None
    config = model.config.to_dict()
    usual = (
        config.get("hidden_act", config.get("activation")) == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
        and not any("lora_" in name for name, _ in model.named_parameters())
        and not any(map(_is_altered, model.modules()))
    )
    return LAYOUTS.get(config["model_type"]) if usual else None


def _is_altered(module: Any) -> bool:
    """Whether a hook or a replaced `forward` does something that the packed pass would skip."""
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))
