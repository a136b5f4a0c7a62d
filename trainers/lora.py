"""LoRA adapters, through peft."""

from typing import Any

from trainers.errors import TrainingError
from trainers.settings import Lora

QUERY_AND_VALUE = {
    *("query", "value"),
    *("q_lin", "v_lin"),
    *("q_proj", "v_proj"),
    *("query_proj", "value_proj"),
    *("q", "v"),
}
FUSED_PROJECTIONS = {"c_attn", "query_key_value", "qkv_proj", "Wqkv"}


def add_adapters(model: Any, lora: Lora, fresh: set[str]) -> Any:
    """Freeze the pretrained weights. Adapters, the head and `fresh` parameters are trained."""
    from peft import LoraConfig, get_peft_model
    from transformers.pytorch_utils import Conv1D

    layers = {name.rpartition(".")[2]: module for name, module in model.named_modules()}
    targets = lora.modules or sorted(
        layers.keys() & QUERY_AND_VALUE or layers.keys() & FUSED_PROJECTIONS
    )
    if not targets or not all(target.rpartition(".")[2] in layers for target in targets):
        linear = sorted(n for n, m in layers.items() if type(m).__name__ in ("Linear", "Conv1D"))
        raise TrainingError(
            f"LoRA cannot find {', '.join(targets) or 'the query and value layers'} in this model. "
            f"Set training.lora.modules to some of: {', '.join(linear)}."
        )
    # Whatever is not saved would be drawn afresh on loading, and the model would be another.
    trained_whole = {
        name.rpartition(".")[0]
        for name, _ in model.named_parameters()
        if name in fresh or not name.startswith(f"{model.base_model_prefix}.")
    }
    config = LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha or 2 * lora.rank,
        lora_dropout=lora.dropout,
        target_modules=targets,
        modules_to_save=sorted(trained_whole),
        fan_in_fan_out=isinstance(layers[targets[0].rpartition(".")[2]], Conv1D),
    )
    return get_peft_model(model, config)
