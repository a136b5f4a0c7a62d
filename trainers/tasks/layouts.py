"""Where each architecture of the BERT family keeps the parts that a packed pass calls."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, NamedTuple

from torch import Tensor, nn

LIBRARIES = ("torch.nn.", "transformers.", "peft.")


class LayerParts(NamedTuple):
    """One layer's modules; in a layout, their paths."""

    query: Any
    key: Any
    value: Any
    attention_dropout: Any
    mix: Any
    mix_dropout: Any
    """None where the architecture has none."""
    mix_norm: Any
    widen: Any
    activation: Any
    narrow: Any
    out_dropout: Any
    out_norm: Any


@dataclass(frozen=True)
class Layout:
    layers: str
    paths: LayerParts
    head: Callable[[Any, Tensor], Tensor]
    """From the model and its last states, shaped (texts, 1, width), to the logits."""
    embedded: tuple[str, ...] = ("input_ids", "token_type_ids")

    def layers_of(self, model: Any) -> list[LayerParts]:
        return [
            LayerParts(*(path and attrgetter(path)(layer) for path in self.paths))
            for layer in model.base_model.get_submodule(self.layers)
        ]

    def embed(self, model: Any, inputs: Mapping[str, Tensor]) -> Tensor:
        body = model.base_model
        states = body.embeddings(**{name: inputs[name] for name in self.embedded if name in inputs})
        return body.embeddings_project(states) if hasattr(body, "embeddings_project") else states


def _bert_head(model: Any, states: Tensor) -> Tensor:
    return model.classifier(model.dropout(model.bert.pooler(states)))


def _distilbert_head(model: Any, states: Tensor) -> Tensor:
    return model.classifier(model.dropout(model.pre_classifier(states[:, 0]).relu()))


BERT = Layout(
    "encoder.layer",
    LayerParts(
        query="attention.self.query",
        key="attention.self.key",
        value="attention.self.value",
        attention_dropout="attention.self.dropout",
        mix="attention.output.dense",
        mix_dropout="attention.output.dropout",
        mix_norm="attention.output.LayerNorm",
        widen="intermediate.dense",
        activation="intermediate.intermediate_act_fn",
        narrow="output.dense",
        out_dropout="output.dropout",
        out_norm="output.LayerNorm",
    ),
    _bert_head,
)
ROBERTA = replace(BERT, head=lambda model, states: model.classifier(states))
DISTILBERT = Layout(
    "transformer.layer",
    LayerParts(
        query="attention.q_lin",
        key="attention.k_lin",
        value="attention.v_lin",
        attention_dropout="attention.dropout",
        mix="attention.out_lin",
        mix_dropout=None,
        mix_norm="sa_layer_norm",
        widen="ffn.lin1",
        activation="ffn.activation",
        narrow="ffn.lin2",
        out_dropout="ffn.dropout",
        out_norm="output_layer_norm",
    ),
    _distilbert_head,
    embedded=("input_ids",),
)
LAYOUTS = {"bert": BERT, "distilbert": DISTILBERT} | dict.fromkeys(
    ("roberta", "xlm-roberta", "camembert", "electra"), ROBERTA
)


def layout_of(config: Mapping[str, Any]) -> Layout | None:
    """None for another architecture, or an unusual kind of these."""
    is_usual = (
        config.get("position_embedding_type") in (None, "absolute")
        and not config.get("is_decoder")
        and not config.get("auto_map")  # it comes with code of its own
    )
    return LAYOUTS.get(config.get("model_type", "")) if is_usual else None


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
        if not all(str(owner).startswith((*LIBRARIES, "trainers.")) for owner in owners):
            return False
    return True
