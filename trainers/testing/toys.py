"""Real architectures at toy size, with random weights, and data and tools for them."""

import random
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

import torch

from evaluators.protocols import Classifier, Text
from evaluators.protocols import Example as AttackedExample
from trainers.examples import Example
from trainers.methods.base import Method
from trainers.settings import CLASSIFICATION, TrainingSettings
from trainers.stepper import Stepper
from trainers.tasks.base import Task
from trainers.tasks.classification import ClassificationTask
from trainers.tasks.summarisation import SummarisationTask
from trainers.team import ALONE, Team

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
SIDES = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
SUMMARISERS: dict[str, dict[str, Any]] = {
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2},
    "bart": {"d_model": 16, "scale_embedding": True, "init_std": 0.2}
    | {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in SIDES.items()},
    "gpt2": ARCHITECTURES["gpt2"],
    "llama": BERT,
}
GROUPS = (("old", "new", "unused"), ("door", "car", "sky"), ("is", "was"), ("very", "quite"))


def toy_documents(count: int = 40, seed: int = 0) -> list[Example]:
    """Texts with summaries of one to three segments."""
    parts = ["the sky is {}", ", a door was {} .", "not quite {} !"]
    return [
        Example(e.text, " ".join(parts[: 1 + index // 2 % 3]).replace("{}", LABELS[int(e.label)]))
        for index, e in enumerate(toy_examples(count, seed=seed))
    ]


def toy_examples(count: int = 40, pairs: bool = False, seed: int = 0) -> list[Example]:
    """Texts of unequal length in three classes, each of which contains its class's name."""
    draw = random.Random(seed)

    def words(*required: str) -> str:
        chosen = [*required, *draw.choices(FILLERS, k=draw.randint(2, 9))]
        return " ".join(draw.sample(chosen, len(chosen)))

    labels = [index % len(LABELS) for index in range(count)]
    return [Example((words(), words(LABELS[y])) if pairs else words(LABELS[y]), y) for y in labels]


@cache
def toy_model(architecture: str, task: str = CLASSIFICATION) -> Path:
    """A temporary folder with a model and its tokenizer. A classifier has no head yet."""
    import transformers

    folder = Path(_scratch().name, task, architecture)
    tokenizer = _tokenizer(architecture)
    config = transformers.AutoConfig.for_model(
        architecture,
        vocab_size=len(tokenizer),
        max_position_embeddings=300,
        initializer_range=0.2,
        pad_token_id=tokenizer.pad_token_id,
        bos_token_id=0,
        eos_token_id=2,
        decoder_start_token_id=1,
        **(ARCHITECTURES | SUMMARISERS)[architecture],
    )
    head = "ForSeq2SeqLM" if config.is_encoder_decoder else "ForCausalLM"
    kind = getattr(transformers, "AutoModel" + ("" if task == CLASSIFICATION else head))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        kind.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def toy_stepper(
    method: Method,
    architecture: str = "bert",
    *,
    task: str = CLASSIFICATION,
    pairs: bool = False,
    exact: bool = False,
    device: str = "cpu",
    team: Team = ALONE,
    tools: Mapping[str, Any] | None = None,
    **training: Any,
) -> Stepper:
    """Ready for its first step. `exact` means float64 and no dropout, for comparing gradients."""
    settings = TrainingSettings.model_validate(
        {"batch_size": 8, "learning_rate": 1e-2, "warmup": 0, "precision": "fp32"} | training
    )
    path = toy_model(architecture, task)
    loaded: Task
    if task == CLASSIFICATION:
        loaded, examples = (
            ClassificationTask.load(path, LABELS, settings, device=device),
            toy_examples(pairs=pairs),
        )
    else:
        loaded, examples = SummarisationTask.load(path, settings, device=device), toy_documents()
    if exact:
        loaded.model.double().eval()
    stepper = Stepper(
        loaded, method, settings, examples, team=team, tools=tools or toy_tools(method)
    )
    stepper.epoch(1)
    return stepper


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def _tokenizer(architecture: str) -> Any:
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    vocabulary = {
        word: i for i, word in enumerate((*SPECIAL.values(), *LABELS, *FILLERS, *",.!", "unused"))
    }
    backend = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    inputs = [
        "input_ids",
        "attention_mask",
        *(["token_type_ids"] if architecture == "bert" else []),
    ]
    special = {"eos_token": "[SEP]", "unk_token": "[UNK]"}  # a causal model has no padding token
    if architecture not in ("gpt2", "llama"):
        special = SPECIAL | {"eos_token": "[SEP]"}
        backend.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    return PreTrainedTokenizerFast(tokenizer_object=backend, model_input_names=inputs, **special)


def toy_tools(method: Method) -> dict[str, Any]:
    """One for each of the method's requests, by its kind."""
    by_kind = {"perturbation": toy_perturbation, "synonyms": toy_synonyms, "attack": toy_attack}
    return {name: by_kind[tool.kind] for name, tool in method.tools().items()}


def toy_synonyms(word: str) -> list[str]:
    return [other for group in GROUPS if word in group for other in group if other != word]


def toy_perturbation(text: Text, seed: str) -> Text:
    """Spells about a third of the words backwards."""
    random = Random(seed)

    def edit(part: str) -> str:
        return " ".join(word[::-1] if random.random() < 0.3 else word for word in part.split())

    return edit(text) if isinstance(text, str) else (edit(text[0]), edit(text[1]))


def toy_attack(classifier: Classifier, examples: Sequence[AttackedExample]) -> list[dict[str, Any]]:
    """Tries four random perturbations of each text."""
    records: list[dict[str, Any]] = []
    for example in examples:
        texts = [
            example.text,
            *(toy_perturbation(example.text, f"{example.id}{n}") for n in "abcd"),
        ]
        wrong = (classifier.logits(texts).argmax(-1) != example.label).tolist()
        outcome = "skipped" if wrong[0] else "succeeded" if any(wrong) else "failed"
        records.append({"outcome": outcome, "perturbed_text": texts[wrong.index(max(wrong))]})
    return records
