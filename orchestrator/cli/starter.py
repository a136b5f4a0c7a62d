"""A commented first grid for a dataset."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from orchestrator.common.errors import InputError
from orchestrator.common.escaping import printable
from orchestrator.common.pins import Pins
from orchestrator.data.dataset import Dataset, load_dataset
from orchestrator.execution.capacity import allocated_cpus
from orchestrator.grid.checker import Checker
from orchestrator.grid.document import Document
from orchestrator.grid.entries import dataset_entries
from orchestrator.grid.json_schema import SCHEMA_FILE
from orchestrator.grid.presets import PRESETS

TOKENS_PER_WORD = 1.4
HEAD = """\
# yaml-language-server: $schema={schema}
# Check it with `orchestrator plan`, try it with `orchestrator run --smoke`, then run it.
# `orchestrator list` shows every method, attack and setting.
name: {name}

# {read}
datasets:
  - {dataset}

# With fewer than three seeds, chance can hardly be told from a gain.
seeds: [0, 1, 2]

"""
FOR_CLASSES = """\
# Hub ids or folders. To compare checkpoints that are already trained, list them here and set
# `methods: [none]`.
models: [{model}]

methods:
  - finetune          # the baseline
  - {{name: augment, edits: typos}}
  # - freelb
  # - {{name: dsrm, epsilon: [0.2, 0.5, 1.0]}}   # a list sweeps a setting

training:
  epochs: 3
  learning_rate: {learning_rate}
  batch_size: {batch_size}{fewer_rows}

evaluation:
  examples: {examples}       # attacked and perturbed; clean accuracy takes the whole test split
  attacks:
    - standard        # every typo, pair of synonyms and Unicode trick: the exact worst case
    # - {{name: bert_attack, query_budget: 200}}
  perturbations: [typo]

# To tune each method on the validation split first:
# search: {{trials: 20, objective: all_attacks/accuracy}}
"""
FOR_SUMMARIES = """\
# Hub ids or folders: encoder-decoders or decoder-only models.
models: [{model}]

methods:
  - finetune          # the baseline
  - s2r2
  # - smart
  # - {{name: s2r2, lambda: [0.1, 10]}}   # a list sweeps a setting

training:
  epochs: {epochs}
  learning_rate: 5e-4
  batch_size: 8{fewer_rows}
  lora: {{rank: 16}}

evaluation:
  examples: {examples}
  perturbations: [typo]   # also `synonym`; `paraphrase` needs a further model
  bounds: [s2r2]          # the paper's score; `certificate` is a bound that holds
  bertscore_model: {scorer}

# To tune each method on the validation split first:
# search: {{trials: 20, objective: typo/rouge_l}}
"""
ON_GPU: dict[str, dict[str, Any]] = {
    "label": {
        "model": "distilbert/distilbert-base-uncased",
        "learning_rate": "2e-5",
        "batch_size": 16,
        "examples": 200,
    },
    "target": {
        "model": "google/flan-t5-base",
        "epochs": 3,
        "examples": 200,
        "scorer": "FacebookAI/roberta-base",
    },
}
ON_CPU: dict[str, dict[str, Any]] = {
    "label": {
        "model": "google/bert_uncased_L-2_H-128_A-2",
        "learning_rate": "3e-4",
        "batch_size": 32,
        "examples": 100,
    },
    "target": {
        "model": "google/flan-t5-small",
        "epochs": 1,
        "examples": 20,
        "scorer": "distilbert/distilbert-base-uncased",
    },
}
CPU_NOTE = """\
# This machine has no GPU, so the model is small. With one, try {model}
# on all the rows. `orchestrator plan` gives a rough time.
"""
TOKENS_PER_CORE = {"label": 150_000, "target": 15_000}
"""Of training text for each cell, so that the study takes a CPU well under an hour."""
CPU_MODELS_READ = 512


def write_starter(data: str, path: Path, settings: Mapping[str, Any]) -> Dataset:
    """`data` is a preset, a file, a folder or a Hub id; `settings` are more keys of its entry."""
    if path.exists():
        raise InputError(f"{path} exists. Choose another file with --out.")
    given = {"name" if data in PRESETS else "path": data} | dict(settings)
    document = Document({"datasets": [given]})
    checker = Checker(document)
    entries = dataset_entries(checker, ("datasets",), [given])
    checker.stop_if_faulty()
    try:
        dataset = load_dataset(entries[0].value, document.path, Pins(path.parent / "no-study"))
    except InputError as error:
        raise InputError(f"{error} Give a dataset's settings here as --set text=body.") from None

    if not len(dataset.splits["train"]):
        raise InputError(f"{data} has only test rows. To test a model on them, use `attack`.")
    if "path" in given and document.path(data).exists() and not Path(data).is_absolute():
        given["path"] = os.path.relpath(document.path(data), path.absolute().parent)
    read = ", ".join(f"{len(rows):,} {split}" for split, rows in dataset.splits.items()) + " rows"
    read += f"; classes {', '.join(dataset.labels)[:200]}" if dataset.labels else ""
    text = HEAD.format(
        schema=SCHEMA_FILE.name,
        name=json.dumps(entries[0].display, ensure_ascii=False),
        read=" ".join(printable(read).split()),
        dataset=json.dumps(given, ensure_ascii=False),
    )
    body = FOR_CLASSES if dataset.output == "label" else FOR_SUMMARIES
    sizes = _sizes(dataset, on_gpu := torch.cuda.is_available())
    text += ("" if on_gpu else CPU_NOTE.format(**ON_GPU[dataset.output])) + body.format(**sizes)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        if not path.with_name(SCHEMA_FILE.name).exists():
            shutil.copyfile(SCHEMA_FILE, path.with_name(SCHEMA_FILE.name))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    return dataset


def _sizes(dataset: Dataset, on_gpu: bool) -> dict[str, Any]:
    if on_gpu:
        return ON_GPU[dataset.output] | {"fewer_rows": ""}
    rows = dataset.splits["train"]
    tokens = min(CPU_MODELS_READ, TOKENS_PER_WORD * rows.mean_words)
    most = int(round(allocated_cpus() * TOKENS_PER_CORE[dataset.output] / tokens, -1))
    fewer = f"\n  max_examples: {most}   # of {len(rows):,} rows" if most < len(rows) else ""
    return ON_CPU[dataset.output] | {"fewer_rows": fewer}
