"""A commented first grid for a dataset."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from statistics import quantiles
from typing import Any

from orchestrator.common.errors import InputError
from orchestrator.common.escaping import printable
from orchestrator.common.pins import Pins
from orchestrator.data.dataset import Dataset, load_dataset
from orchestrator.grid.checker import Checker
from orchestrator.grid.document import Document
from orchestrator.grid.entries import dataset_entries
from orchestrator.grid.json_schema import SCHEMA_FILE
from orchestrator.grid.presets import PRESETS
from trainers.settings import CLASSIFICATION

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
models: [distilbert/distilbert-base-uncased]

methods:
  - finetune          # the baseline
  - label_smoothing   # a control that only flattens the scores
  - freelb
  # - {{name: dsrm, epsilon: [0.2, 0.5, 1.0]}}   # a list sweeps a setting

training: {{epochs: 3, learning_rate: 2e-5, batch_size: 16, max_length: {max_length}}}

evaluation:
  examples: 200       # attacked and perturbed; clean accuracy takes the whole test split
  attacks:
    - {{name: deepwordbug, max_words_changed: 0.1}}
    - {{name: bert_attack, query_budget: 200}}
  perturbations: [typo]
  audit: true         # attack again, to expose robustness that is not there

# To tune each method on the validation split first:
# search: {{trials: 20, objective: all_attacks/accuracy}}
"""
FOR_SUMMARIES = """\
# Hub ids or folders: encoder-decoders or decoder-only models.
models: [google/flan-t5-base]

methods:
  - finetune          # the baseline
  - smart
  - s2r2
  # - {{name: s2r2, lambda: [0.1, 10]}}   # a list sweeps a setting

training:
  epochs: 3
  learning_rate: 5e-4
  batch_size: 8
  max_length: {max_length}
  lora: {{rank: 16}}

evaluation:
  examples: 200
  perturbations: [typo, synonym]   # `paraphrase` needs a further model
  bounds: [s2r2]                   # the paper's score; `certificate` is a bound that holds
  bertscore_model: FacebookAI/roberta-base

# To tune each method on the validation split first:
# search: {{trials: 20, objective: typo/rouge_l}}
"""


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
    body = FOR_CLASSES if dataset.task == CLASSIFICATION else FOR_SUMMARIES
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + body.format(max_length=_max_length(dataset)), encoding="utf-8")
        if not path.with_name(SCHEMA_FILE.name).exists():
            shutil.copyfile(SCHEMA_FILE, path.with_name(SCHEMA_FILE.name))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    return dataset


def _max_length(dataset: Dataset) -> int:
    """Enough for about 95% of the texts, up to the 512 tokens that most models read."""
    words = [len(str(row.text).split()) for row in dataset.splits["train"].rows[:2000]]
    needed = TOKENS_PER_WORD * quantiles([0, *words], n=20)[-1]
    return next((length for length in (64, 128, 256) if needed <= length), 512)
