"""Real architectures at toy size, with random weights, and data for them."""

import random
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import torch

from trainers.examples import Example
from trainers.methods.base import Method
from trainers.settings import TrainingSettings
from trainers.stepper import Stepper
from trainers.tasks.classification import ClassificationTask

LABELS = ("red", "green", "blue")
FILLERS = ("the", "a", "very", "old", "new", "door", "car", "sky", "is", "was", "not", "quite")
SPECIAL = {"cls_token": "[CLS]", "pad_token": "[PAD]", "sep_token": "[SEP]", "unk_token": "[UNK]"}
BERT = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
ARCHITECTURES: dict[str, dict[str, Any]] = {
    "bert": BERT,
    "distilbert": {"dim": 16, "hidden_dim": 32, "n_layers": 2, "n_heads": 2},
    "roberta": BERT,
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2},
    "llama": BERT,
}


def toy_examples(count: int = 40, pairs: bool = False, seed: int = 0) -> list[Example]:
    """Texts of unequal length in three classes, each of which contains its class's name."""
    draw = random.Random(seed)

    def words(*required: str) -> str:
        chosen = [*required, *draw.choices(FILLERS, k=draw.randint(2, 9))]
        return " ".join(draw.sample(chosen, len(chosen)))

    labels = [index % len(LABELS) for index in range(count)]
    return [Example((words(), words(LABELS[y])) if pairs else words(LABELS[y]), y) for y in labels]


@cache
def toy_model(architecture: str) -> Path:
    """A temporary folder with a model that has no head, and its tokenizer."""
    from transformers import AutoConfig, AutoModel

    folder = Path(_scratch().name, architecture)
    tokenizer = _tokenizer(architecture)
    config = AutoConfig.for_model(
        architecture,
        vocab_size=len(tokenizer),
        max_position_embeddings=160,
        initializer_range=0.2,
        pad_token_id=tokenizer.pad_token_id,
        **ARCHITECTURES[architecture],
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def toy_stepper(
    method: Method,
    architecture: str = "bert",
    *,
    pairs: bool = False,
    exact: bool = False,
    device: str = "cpu",
    **training: Any,
) -> Stepper:
    """Ready for its first step. `exact` means float64 and no dropout, for comparing gradients."""
    settings = TrainingSettings.model_validate(
        {"batch_size": 8, "learning_rate": 1e-2, "warmup": 0, "precision": "fp32"} | training
    )
    task = ClassificationTask.load(toy_model(architecture), LABELS, settings, device=device)
    if exact:
        task.model.double().eval()
    stepper = Stepper(task, method, settings, toy_examples(pairs=pairs))
    stepper.epoch(1)
    return stepper


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def _tokenizer(architecture: str) -> Any:
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    vocabulary = {
        word: i for i, word in enumerate((*SPECIAL.values(), *LABELS, *FILLERS, "unused"))
    }
    backend = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    inputs = [
        "input_ids",
        "attention_mask",
        *(["token_type_ids"] if architecture == "bert" else []),
    ]
    special = {"eos_token": "[SEP]", "unk_token": "[UNK]"}  # a causal model has no padding token
    if "bert" in architecture:
        special = SPECIAL
        backend.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    return PreTrainedTokenizerFast(tokenizer_object=backend, model_input_names=inputs, **special)
