"""Loading a model, its tokenizer and its adapters, from a folder or a Hub id."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from evaluators.models.architectures import misreading, vocabulary_of, word_embeddings_of


class ModelError(RuntimeError):
    """A model cannot be loaded or trained. The message gives the reason in the user's terms."""


def load_config(path: str | Path, trust_remote_code: bool = False) -> Any:
    from transformers import AutoConfig, PretrainedConfig

    if reason := misreading(PretrainedConfig.get_config_dict(path)[0]):
        raise ModelError(f"{path} {reason}")
    return AutoConfig.from_pretrained(path, trust_remote_code=trust_remote_code)


def load_tokenizer(path: str | Path, trust_remote_code: bool = False, config: Any = None) -> Any:
    """It can pad. With the model's `config`, the pad token is one that has an embedding."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(path, trust_remote_code=trust_remote_code)
    if tokenizer.pad_token is None:
        if tokenizer.eos_token is None:
            raise ModelError(f"The tokenizer of {path} has no padding or end token to pad with.")
        tokenizer.pad_token = tokenizer.eos_token
    vocabulary = config and vocabulary_of(config)
    if vocabulary and tokenizer.pad_token_id >= vocabulary:  # padding is masked, so any will do
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    return tokenizer


def load_model(
    head: str, path: str | Path, allow_pickle: bool = False, bf16: bool = False, **options: Any
) -> tuple[Any, set[str]]:
    """An `AutoModelFor<head>`, and the names of the parameters that its files give no value."""
    import transformers

    model, report = getattr(transformers, f"AutoModelFor{head}").from_pretrained(
        path,
        dtype=torch.bfloat16 if bf16 else torch.float32,
        # On a GPU, transformers 5 would download kernels that no key records, and swap them in.
        use_kernels=False,
        use_safetensors=None if allow_pickle else True,
        output_loading_info=True,
        **options,
    )
    resized = {key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]}
    return model, (set(report["missing_keys"]) | resized) & dict(model.named_parameters()).keys()


def load_trained(head: str, path: str | Path, **options: Any) -> Any:
    model, fresh = load_model(head, path, **options)
    refuse_untrained(path, fresh)
    return model


def refuse_untrained(path: str | Path, names: set[str]) -> None:
    if names:
        raise ModelError(
            f"{path} has no trained value for {', '.join(sorted(names)[:4])}, so its outputs "
            "would be random. Train it first, or choose another model."
        )


def load_with_head(
    path: str | Path, labels: Sequence[str], pad_id: int, **trust: Any
) -> tuple[Any, set[str]]:
    """The pretrained model with one output per label, and the names of its fresh parameters."""
    model, fresh = load_model(
        "SequenceClassification",
        path,
        id2label=dict(enumerate(labels)),
        label2id={label: index for index, label in enumerate(labels)},
        pad_token_id=pad_id,
        ignore_mismatched_sizes=True,
        **trust,
    )
    embeddings = word_embeddings_of(model).weight
    if any(p is embeddings and name in fresh for name, p in model.named_parameters()):
        raise ModelError(f"The weights in {path} do not fit its config.json.")
    return model, fresh


def load_generator(path: str | Path, trust_remote_code: bool = False, **options: Any) -> Any:
    """An encoder-decoder or a decoder-only model."""
    head = "Seq2SeqLM" if load_config(path, trust_remote_code).is_encoder_decoder else "CausalLM"
    return load_trained(head, path, trust_remote_code=trust_remote_code, **options)


def with_float32_norms(model: Any) -> Any:
    """For bfloat16 weights under autocast, where the residual stream stays in float32."""
    for parameter in model.parameters():
        if parameter.ndim < 2:
            parameter.data = parameter.data.float()
    return model


def load_adapters(model: Any, path: str | Path, merge: bool = False) -> Any:
    """Only LoRA is merged."""
    from peft import PeftModel

    model = PeftModel.from_pretrained(model, path)
    is_lora = model.active_peft_config.peft_type == "LORA"
    return model.merge_and_unload() if merge and is_lora else model


def without_adapters(model: Any) -> Any:
    """transformers' own model inside PEFT's wrapper. Its layers keep their adapters."""
    return model.get_base_model() if hasattr(model, "peft_config") else model


def base_of(checkpoint: str | Path) -> str | None:
    """The model that a folder of adapters was trained on; None for a whole model."""
    config = Path(checkpoint, "adapter_config.json")
    if not config.exists():
        return None
    return json.loads(config.read_bytes())["base_model_name_or_path"] or ""
