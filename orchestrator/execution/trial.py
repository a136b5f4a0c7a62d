"""Training one cell, on a worker."""

import json
import platform
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from orchestrator.execution.capacity import Demand
from orchestrator.execution.worker import claim_device
from orchestrator.keys import file_hash, key_of, keyed_settings
from orchestrator.planning.units import Training
from orchestrator.store.store import Store, TrainedCell
from trainers import ClassificationTask, Example, SummarisationTask, Task, train
from trainers.settings import CLASSIFICATION

LIBRARIES = ("robustness-orchestrator", "torch", "transformers", "peft")


def train_cell(
    unit: Training, store: Store, demand: Demand, on_step: Callable[[int, int], None]
) -> None:
    if store.cell(unit.key):  # by another study on this store, or just before a worker was lost
        return
    device = claim_device(demand)
    examples, validation = (
        _examples(unit, store, unit.train_rows),
        _examples(unit, store, unit.validation_rows),
    )
    options: dict[str, Any] = {
        "seed": unit.seed,
        "device": device,
        "allow_pickle": unit.model.allow_pickle,
    }
    task: Task
    if unit.task == CLASSIFICATION:
        task = ClassificationTask.load(unit.model.folder(), unit.labels, unit.settings, **options)
    else:
        task = SummarisationTask.load(unit.model.folder(), unit.settings, **options)
    with tempfile.TemporaryDirectory() as folder:
        method = unit.method.instance
        result = train(
            task,
            method,
            unit.settings,
            examples,
            validation,
            folder,
            seed=unit.seed,
            on_step=on_step,
        )
        if demand.gpus and device == "cpu":
            result.warnings.append(
                "It was given a GPU, but torch sees none: it trained on the CPU."
            )
        provenance = {
            "method": unit.method.identity,
            "training": keyed_settings(unit.settings),
            "model": {"source": unit.model.source, "identity": unit.model.identity},
            "labels": unit.labels,
            "rows": {"train": unit.train_rows, "validation": unit.validation_rows},
            "seed": unit.seed,
            "device": torch.cuda.get_device_name() if device == "cuda" else platform.machine(),
            "versions": {library: version(library) for library in LIBRARIES},
        }
        checkpoints = {path.name: _weights_hash(path) for path in result.checkpoints}
        manifest = asdict(result)
        manifest.update(checkpoints=checkpoints, provenance=provenance)
        store.commit_cell(unit.key, Path(folder), TrainedCell(**manifest))


def _examples(unit: Training, store: Store, digest: str) -> list[Example]:
    rows = store.rows(digest)
    if unit.task == CLASSIFICATION:
        outputs = {label: index for index, label in enumerate(unit.labels)}
        return [Example(row.text, outputs[row.label]) for row in rows]
    records = store.records(unit.segments) if unit.segments else {}
    cuts = {example_id: tuple(record["cuts"]) for example_id, record in records.items()}
    return [Example(row.text, row.label, cuts.get(row.id)) for row in rows]


def _weights_hash(checkpoint: Path) -> str:
    weights = [file_hash(file) for file in sorted(checkpoint.glob("*.safetensors"))]
    adapter = checkpoint / "adapter_config.json"
    # An adapter's effect also depends on its scale, which is not among its weights.
    scale = json.loads(adapter.read_bytes())["lora_alpha"] if adapter.exists() else None
    return key_of(weights=weights, scale=scale)
