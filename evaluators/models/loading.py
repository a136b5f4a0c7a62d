"""Loading a model, its tokenizer and its adapters, from a folder or a Hub id."""

import json
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from evaluators.models.architectures import (
    misreading,
    quantisation_of,
    vocabulary_of,
    word_embeddings_of,
)

PROBE = "The old café wasn't red, in 2025 (or so)!\nIt costs $1,234.50; 你好."
COMPILED = "_orig_mod."
"""What `torch.compile` puts into the names of a model's weights."""
EMBEDDING_WEIGHTS = ("weight", "base_layer.weight", "original_module.weight")


class ModelError(RuntimeError):
    """A model cannot be loaded or trained. The message gives the reason in the user's terms."""


@contextmanager
def without_progress_bars() -> Iterator[None]:
    """transformers 5 draws one for each model that it loads or saves."""
    from transformers.utils import logging

    had_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if had_bars:
            logging.enable_progress_bar()


def load_config(path: str | Path, trust_remote_code: bool = False) -> Any:
    from transformers import AutoConfig, PretrainedConfig

    if reason := misreading(PretrainedConfig.get_config_dict(path)[0]):
        raise ModelError(f"{path} {reason}")
    return AutoConfig.from_pretrained(path, trust_remote_code=trust_remote_code)


def load_tokenizer(path: str | Path, trust_remote_code: bool = False, config: Any = None) -> Any:
    """It can pad. With the model's `config`, the pad token is one that has an embedding."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(path, trust_remote_code=trust_remote_code)
    if not trust_remote_code:
        tokenizer = _as_saved(tokenizer, path)
    if tokenizer.pad_token is None:
        if tokenizer.eos_token is None:
            raise ModelError(f"The tokenizer of {path} has no padding or end token to pad with.")
        tokenizer.pad_token = tokenizer.eos_token
    vocabulary = config and vocabulary_of(config)
    if vocabulary and tokenizer.pad_token_id >= vocabulary:  # padding is masked, so any will do
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    return tokenizer


def _as_saved(tokenizer: Any, path: str | Path) -> Any:
    """transformers 5 builds a tokenizer anew by its class, which may not be what was saved."""
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerFast, __version__

    file = Path(path, "tokenizer.json")
    if __version__.startswith("4.") or not (tokenizer.is_fast and file.exists()):
        return tokenizer
    saved = Tokenizer.from_file(str(file))
    saved.no_padding()
    if saved.encode(PROBE, add_special_tokens=False).ids == tokenizer.encode(
        PROBE, add_special_tokens=False
    ):
        return tokenizer
    known = {
        name: token
        for name, token in tokenizer.special_tokens_map.items()
        if isinstance(token, str) and saved.token_to_id(token) is not None
    }
    return PreTrainedTokenizerFast.from_pretrained(
        path, model_input_names=tokenizer.model_input_names, **known
    )


@without_progress_bars()
def load_model(
    head: str, path: str | Path, allow_pickle: bool = False, bf16: bool = False, **options: Any
) -> tuple[Any, set[str]]:
    """An `AutoModelFor<head>`, and the names of the parameters that its files give no value."""
    import transformers

    described = transformers.PretrainedConfig.get_config_dict(path)[0]
    model, report = getattr(transformers, f"AutoModelFor{head}").from_pretrained(
        path,
        dtype=torch.bfloat16 if bf16 else torch.float32,
        # On a GPU, transformers 5 would download kernels that no key records, and swap them in.
        use_kernels=False,
        use_safetensors=None if allow_pickle else True,
        output_loading_info=True,
        **options,
    )
    if quantisation_of(described) and report["unexpected_keys"]:
        raise ModelError(f"The scales of the quantised weights in {path} were not applied.")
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
    path: str | Path, labels: Sequence[str], pad_id: int | None, **trust: Any
) -> tuple[Any, set[str]]:
    """The pretrained model with one output per label, and the names of its fresh parameters."""
    config = load_config(path, trust.get("trust_remote_code", False))
    config.id2label = dict(enumerate(labels))
    config.label2id = {label: index for index, label in enumerate(labels)}
    if pad_id is not None:
        config.pad_token_id = config.get_text_config().pad_token_id = pad_id
    options: dict[str, Any] = {"config": config, "ignore_mismatched_sizes": True}
    model, fresh = load_model("SequenceClassification", path, **options, **trust)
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
    """Of any of PEFT's kinds. Each saved weight must find its layer, and each layer its weight."""
    from peft import PeftConfig, PeftModel, load_peft_weights

    saved = load_peft_weights(str(path), device="cpu")
    _fit_embeddings(model, saved, config := PeftConfig.from_pretrained(str(path)))
    with tempfile.TemporaryDirectory() as renamed, warnings.catch_warnings(action="ignore"):
        folder = str(path)
        if any(COMPILED in name for name in saved):
            config.save_pretrained(folder := renamed)
            weights = {name.replace(COMPILED, ""): weight for name, weight in saved.items()}
            save_file(weights, Path(folder, "adapter_model.safetensors"))
        model = PeftModel.from_pretrained(model, folder, torch_device="cpu")
        report = model.load_adapter(folder, "default", torch_device="cpu")  # only this reports
    if unmatched := report.unexpected_keys or report.missing_keys:
        raise ModelError(
            f"The adapters' weights in {path} do not fit the layers of their model, as "
            f"{unmatched[0]} shows. Check `base`, and that they were saved for this task."
        )
    return merged(model) if merge and model.active_peft_config.peft_type == "LORA" else model


def weights_in(adapters: str | Path) -> set[str]:
    """Their names, as the model under them has them."""
    from peft import load_peft_weights

    saved = load_peft_weights(str(adapters), device="cpu")
    return {
        name.replace(COMPILED, "").removeprefix("base_model.model.").removeprefix("base_model.")
        for name in saved
    }


def _fit_embeddings(model: Any, saved: Mapping[str, Tensor], adapters: Any) -> None:
    """Adapters that were trained with added tokens bring a table of another size."""
    layer = model.get_input_embeddings()
    names = [name for name, own in model.named_modules(remove_duplicate=False) if own is layer]
    ends = tuple(f"{name}.{weight}" for name in names for weight in EMBEDDING_WEIGHTS)
    sizes = [
        len(weight) for name, weight in saved.items() if name.replace(COMPILED, "").endswith(ends)
    ]
    trained = getattr(adapters, "trainable_token_indices", None) or ()
    indices = [
        n for own in (trained.values() if isinstance(trained, dict) else [trained]) for n in own
    ]
    size = sizes[0] if sizes else max([len(layer.weight), *(index + 1 for index in indices)])
    if size != len(layer.weight):
        model.resize_token_embeddings(size, mean_resizing=False)


@torch.no_grad()
def merged(model: Any) -> Any:
    """Unless that changes its output, as it does where a layer shares its weights with another."""
    if getattr(model.active_peft_config, "alora_invocation_tokens", None):
        return model  # it acts only after those tokens
    inputs = {"input_ids": torch.tensor([[5, 6, 7]])}
    if model.config.is_encoder_decoder:  # its head looks for the end token
        ids = torch.tensor([[5, 6, 7, model.config.eos_token_id]])
        inputs = {"input_ids": ids, "decoder_input_ids": ids}
    before = model.eval()(**inputs).logits
    model.merge_adapter()
    if agree(model(**inputs).logits, before, before.dtype == torch.bfloat16):
        with warnings.catch_warnings(action="ignore"):  # that they are merged already
            return model.merge_and_unload()
    model.unmerge_adapter()
    return model


def agree(ours: Tensor, theirs: Tensor, bf16: bool = False) -> bool:
    """Whether two ways to compute the same logits differ by rounding alone."""
    ours, theirs = ours.float().cpu(), theirs.float().cpu()
    return bool((ours - theirs).norm() <= (0.1 if bf16 else 1e-3) * max(theirs.norm(), 0.1))


def load_writer(
    path: str | Path,
    base: str | Path | None,
    merge: bool = False,
    trust_remote_code: bool = False,
    **options: Any,
) -> tuple[Any, Any]:
    """A model that generates, under its adapters if `path` holds those, and its tokenizer."""
    source = base_of(path, base) or path
    model = load_generator(source, trust_remote_code, **options)
    if source != path:
        model = load_adapters(model, path, merge)
    tokenizer = load_tokenizer(with_tokenizer(path, source), trust_remote_code, model.config)
    return with_fused_gelu(model).eval(), tokenizer


def with_fused_gelu(model: Any) -> Any:
    """T5 and GPT-2 spell the tanh form out in eight operations, a tenth of their time on a CPU.

    Not in bfloat16, where one operation would round otherwise than those did in training.
    """
    from transformers.activations import NewGELUActivation

    for name, module in list(model.named_modules()):
        if type(module) is NewGELUActivation and model.dtype == torch.float32:
            model.set_submodule(name, torch.nn.GELU("tanh"))
    return model


def with_tokenizer(adapters: str | Path, base: str | Path) -> str | Path:
    """Adapters may have been trained with a template or tokens of their own."""
    return adapters if Path(adapters, "tokenizer_config.json").exists() else base


def without_adapters(model: Any) -> Any:
    """transformers' own model inside PEFT's wrapper. Its layers keep their adapters."""
    return model.get_base_model() if hasattr(model, "peft_config") else model


def learns_prompt(model: Any) -> bool:
    """Whether its adapters put tokens of their own before the input."""
    return hasattr(model, "peft_config") and model.active_peft_config.is_prompt_learning


def base_of(checkpoint: str | Path, now: str | Path | None = None) -> str | Path | None:
    """The model that a folder of adapters was trained on, or where it is `now`. None for a whole
    model."""
    config = Path(checkpoint, "adapter_config.json")
    if not config.exists():
        return None
    return now or json.loads(config.read_bytes())["base_model_name_or_path"] or ""
