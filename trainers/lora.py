"""LoRA adapters, through peft."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainers.errors import TrainingError
from trainers.settings import Lora, TrainingSettings

QUERY_AND_VALUE = {
    *("query", "value"),
    *("q_lin", "v_lin"),
    *("q_proj", "v_proj"),
    *("query_proj", "value_proj"),
    *("q", "v"),
}
FUSED_PROJECTIONS = {"c_attn", "query_key_value", "qkv_proj", "Wqkv"}


def made_trainable(
    model: Any, settings: TrainingSettings, fresh: set[str], head: Collection[str] = ()
) -> tuple[Any, set[str]]:
    """The model with its adapters, if any, and the names of the parameters that are now new."""
    model.config.use_cache = False
    if settings.gradient_checkpointing:
        # The re-entrant kind does not support autograd.grad, which most methods need.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # renamed in 5
            model.gradient_checkpointing_enable({"use_reentrant": False})
    if not settings.lora:
        return model, fresh
    # Whatever is not saved would be drawn afresh on loading, and the model would be another.
    model = _with_adapters(model, settings.lora, {*fresh, *head})
    return model, {name for name, _ in model.named_parameters()}


class _Bf16Linear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        is_autocast = torch.is_autocast_enabled(inputs.device.type)
        weight = self.weight if is_autocast else self.weight.to(inputs.dtype)
        return functional.linear(inputs, weight, self.bias)


def store_frozen_in_bf16(model: nn.Module) -> None:
    """Autocast would round these weights at every use and keep the copy for the backward pass, so
    training gives the same bits in a third of the memory. Embeddings and norms stay in float32."""
    embeddings = {id(m.weight) for m in model.modules() if isinstance(m, nn.Embedding)}
    for layer in model.modules():
        if type(layer) is nn.Linear and not (
            layer.weight.requires_grad or id(layer.weight) in embeddings
        ):
            layer.weight.data = layer.weight.data.bfloat16()
            layer.__class__ = _Bf16Linear  # a method may also query the model in float32


def save_adapters(model: Any, folder: Path) -> None:
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)


def adapter_pairs(parameters: Mapping[str, Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Each adapter's A and B."""
    names = [name for name in parameters if ".lora_A." in name]
    return [(parameters[name], parameters[name.replace(".lora_A.", ".lora_B.")]) for name in names]


def adapter_norms(pairs: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """The Frobenius norms of all A and of all B. At B = 0 their gradient is 0, not NaN."""
    a, b = (torch.stack([torch.linalg.norm(pair[side]) for pair in pairs]) for side in (0, 1))
    return a, b


@torch.no_grad()
def norm_statistics(pairs: Sequence[tuple[Tensor, Tensor]]) -> dict[str, float]:
    """Those of the S²R² paper's Table 3, whose "sums" for BART and T5 are really global norms."""
    if not pairs:
        return {}
    a, b = adapter_norms(pairs)
    return {
        "lora_a_sum": a.sum().item(),
        "lora_b_sum": b.sum().item(),
        "lora_a_norm": a.norm().item(),
        "lora_b_norm": b.norm().item(),
        "lora_difference": (a - b).abs().sum().item(),
        "lora_product": (a @ b).item(),
    }


def _with_adapters(model: Any, lora: Lora, also_trained: set[str]) -> Any:
    from peft import LoraConfig, get_peft_model
    from transformers.pytorch_utils import Conv1D

    layers = {name.rpartition(".")[2]: module for name, module in model.named_modules()}
    targets = list(lora.modules or ()) or sorted(
        layers.keys() & QUERY_AND_VALUE or layers.keys() & FUSED_PROJECTIONS
    )
    if not targets or not all(target.rpartition(".")[2] in layers for target in targets):
        linear = sorted(n for n, m in layers.items() if type(m).__name__ in ("Linear", "Conv1D"))
        raise TrainingError(
            f"LoRA cannot find {', '.join(targets) or 'the query and value layers'} in this model. "
            f"Set training.lora.modules to some of: {', '.join(linear)}."
        )
    config = LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha or 2 * lora.rank,
        lora_dropout=lora.dropout,
        target_modules=targets,
        modules_to_save=sorted({name.rpartition(".")[0] for name in also_trained}) or None,
        fan_in_fan_out=isinstance(layers[targets[0].rpartition(".")[2]], Conv1D),
    )
    return get_peft_model(model, config)
