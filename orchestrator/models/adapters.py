"""What a folder of PEFT adapters makes of the model under it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestrator.common.errors import InputError, first_line

OUTPUT_LAYER = re.compile(r"\.(classifier|score|out_proj)\.weight$")
LABEL_KEYS = ("id2label", "label2id", "num_labels")


def adapted_config(base: Mapping[str, Any], own: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The base's configuration, as a classifier's if the adapters come with a head."""
    outputs = [shape[0] for name, shape in _shapes(folder).items() if OUTPUT_LAYER.search(name)]
    if not outputs:
        return dict(base)
    config = {name: value for name, value in base.items() if name not in LABEL_KEYS}
    config |= {"architectures": ["PeftModelForSequenceClassification"], "num_labels": outputs[-1]}
    # The base's names are those of another head, so they are no guide to this one's order.
    if len(own.get("id2label") or ()) == outputs[-1]:
        config["id2label"] = own["id2label"]
    return config


def _shapes(folder: Path) -> dict[str, list[int]]:
    import torch
    from safetensors import safe_open

    try:
        if not (folder / "adapter_model.safetensors").exists():
            weights = torch.load(folder / "adapter_model.bin", "cpu", weights_only=True)
            return {name: list(value.shape) for name, value in weights.items()}
        with safe_open(folder / "adapter_model.safetensors", "pt") as file:
            return {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    except Exception as error:  # neither library has a common base for its failures
        raise InputError(f"Cannot read the adapters in {folder}: {first_line(error)}") from None
