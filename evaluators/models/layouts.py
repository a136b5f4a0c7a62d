"""Where each architecture of the BERT family keeps the parts that a packed pass calls."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

LIBRARIES = ("torch.nn.", "transformers.", "peft.", "trainers.")


class LayerParts(NamedTuple):
    """One layer's modules; in a layout, their paths."""

    query: Any
    key: Any
    value: Any
    attention_dropout: Any
    attention_output: Any
    attention_output_dropout: Any
    """None where the architecture has none."""
    attention_norm: Any
    intermediate: Any
    activation: Any
    output: Any
    output_dropout: Any
    output_norm: Any


@dataclass(frozen=True)
class EncoderLayout:
    layers: str
    paths: LayerParts
    head: Callable[[Any, Tensor], Tensor]
    """From the model and its last states, shaped (texts, 1, width), to the logits."""
    classifier_parts: tuple[str, str]
    classifier_activation: Callable[[Tensor], Tensor]
    masked_lm_parts: tuple[str, ...] = ()
    """A dense layer, its norm, and the projection to the vocabulary."""

    def layers_of(self, model: Any) -> list[LayerParts]:
        return [
            LayerParts(*(path and attrgetter(path)(layer) for path in self.paths))
            for layer in model.base_model.get_submodule(self.layers)
        ]


def embed(body: Any, inputs: Mapping[str, Tensor], embeddings: nn.Module | None = None) -> Tensor:
    """What the first layer gets. `embeddings` stands in for the body's own."""
    read = {name: inputs[name] for name in ("input_ids", "token_type_ids") if name in inputs}
    states = (embeddings or body.embeddings)(**read)
    return body.embeddings_project(states) if hasattr(body, "embeddings_project") else states


def _bert_head(model: Any, states: Tensor) -> Tensor:
    return model.classifier(model.dropout(model.bert.pooler(states)))


def _distilbert_head(model: Any, states: Tensor) -> Tensor:
    return model.classifier(model.dropout(model.pre_classifier(states[:, 0]).relu()))


BERT = EncoderLayout(
    "encoder.layer",
    LayerParts(
        query="attention.self.query",
        key="attention.self.key",
        value="attention.self.value",
        attention_dropout="attention.self.dropout",
        attention_output="attention.output.dense",
        attention_output_dropout="attention.output.dropout",
        attention_norm="attention.output.LayerNorm",
        intermediate="intermediate.dense",
        activation="intermediate.intermediate_act_fn",
        output="output.dense",
        output_dropout="output.dropout",
        output_norm="output.LayerNorm",
    ),
    _bert_head,
    ("bert.pooler.dense", "classifier"),
    torch.tanh,
    tuple(f"cls.predictions.{n}" for n in ("transform.dense", "transform.LayerNorm", "decoder")),
)
ROBERTA = replace(
    BERT,
    head=lambda model, states: model.classifier(states),
    classifier_parts=("classifier.dense", "classifier.out_proj"),
    masked_lm_parts=("lm_head.dense", "lm_head.layer_norm", "lm_head.decoder"),
)
ELECTRA = replace(ROBERTA, classifier_activation=nn.functional.gelu, masked_lm_parts=())
DISTILBERT = EncoderLayout(
    "transformer.layer",
    LayerParts(
        query="attention.q_lin",
        key="attention.k_lin",
        value="attention.v_lin",
        attention_dropout="attention.dropout",
        attention_output="attention.out_lin",
        attention_output_dropout=None,
        attention_norm="sa_layer_norm",
        intermediate="ffn.lin1",
        activation="ffn.activation",
        output="ffn.lin2",
        output_dropout="ffn.dropout",
        output_norm="output_layer_norm",
    ),
    _distilbert_head,
    ("pre_classifier", "classifier"),
    torch.relu,
    ("vocab_transform", "vocab_layer_norm", "vocab_projector"),
)
LAYOUTS = {"bert": BERT, "distilbert": DISTILBERT, "electra": ELECTRA} | dict.fromkeys(
    ("roberta", "xlm-roberta", "camembert"), ROBERTA
)


def layout_of(config: Mapping[str, Any]) -> EncoderLayout | None:
    """None for another architecture, or an unusual kind of these."""
    is_usual = (
        config.get("position_embedding_type") in (None, "absolute")
        and not config.get("is_decoder")
        and not config.get("auto_map")  # it comes with code of its own
    )
    return LAYOUTS.get(config.get("model_type", "")) if is_usual else None


def frozen_layout_of(model: Any) -> EncoderLayout | None:
    """For the pass on frozen weights, which calls no layer and so takes only an unaltered model."""
    if not type(model).__module__.startswith("transformers.") or model.dtype != torch.float32:
        return None
    config = model.config.to_dict()
    is_plain = (
        config.get("hidden_act", config.get("activation")) == "gelu"
        and not any("lora_" in name for name, _ in model.named_parameters())
        and not any(
            module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
            for module in model.modules()
        )
    )
    return layout_of(config) if is_plain else None


def is_unaltered(model: nn.Module, apart_from: nn.Module | None = None) -> bool:
    """Whether no plug-in has hooked, patched or replaced a module, and so expects whole batches."""
    exempt = set(apart_from.modules()) if apart_from else set()
    for module in model.modules():
        if module in exempt:
            continue
        code = [
            type(module),
            vars(module).get("forward", type(module)),
            *module._forward_hooks.values(),
            *module._forward_pre_hooks.values(),
            *module._backward_hooks.values(),
            *module._backward_pre_hooks.values(),
        ]
        owners = (getattr(getattr(part, "func", part), "__module__", None) for part in code)
        if not all(str(owner).startswith(LIBRARIES) for owner in owners):
            return False
    return True
