"""Training one cell, on a worker."""

import json
import math
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from orchestrator.common.errors import first_line
from orchestrator.common.keys import file_hash, key_of, keyed_settings
from orchestrator.common.machine import hardware, versions
from orchestrator.evaluations.computation import Computation
from orchestrator.execution.capacity import ResourceRequest
from orchestrator.execution.devices import hold_to_share
from orchestrator.execution.worker import IN_PROCESS, LESS_FOR_TRAINING, claim_device, logged
from orchestrator.models.loading import load_tool
from orchestrator.models.shipping import Locator
from orchestrator.models.units import Training
from orchestrator.store.datasets import stored_rows
from orchestrator.store.store import Failure, Store, TrainedCell
from trainers import Example, Team, train
from trainers.examples import mapped
from trainers.team import ALONE

LIBRARIES = ("robustness-orchestrator", "torch", "transformers", "peft")
OnStep = Callable[[int, int], None]


def train_cell(
    unit: Training, store: Store, demand: ResourceRequest, on_step: OnStep, team: Team = ALONE
) -> Failure | None:
    log = unit.key if team.leads else f"{unit.key}-worker-{team.rank}"
    failure = logged(
        store, log, lambda: _train(unit, store, demand, on_step, team), LESS_FOR_TRAINING
    )
    if failure and failure.is_final and team.leads:
        store.add_failure(unit.key, failure)  # a search must learn of it, driver or no driver
        store.remove_snapshots(unit.key)
    return failure


def _train(
    unit: Training, store: Store, demand: ResourceRequest, on_step: OnStep, team: Team
) -> None:
    # By another study on this store, or just before a worker was lost.
    if team.gather(store.has_weights(unit.key))[0]:
        store.remove_snapshots(unit.key)
        return
    device = claim_device(demand, needs_bf16=unit.settings.precision == "bf16")
    if device == "cuda" and team.size > 1:  # Ray Train shows each worker all of its node's GPUs
        device = f"cuda:{torch.cuda.current_device()}"
    elif device == "cuda" and not IN_PROCESS.get():
        hold_to_share(demand.gpus)
    examples, validation = (
        _examples(unit, store, rows) for rows in (unit.train_rows, unit.validation_rows)
    )
    options: dict[str, Any] = {"seed": unit.seed, "device": device, **unit.model.trust}
    locator = Locator(store)
    tools = {name: load_tool(tool, locator, device) for name, tool in unit.tools.items()}
    path = locator.path(unit.model)
    task = unit.task.instance.for_training(path, unit.labels, unit.settings, **options)

    def save_snapshot() -> None:
        locator.check()
        try:
            store.add_snapshot(unit.key, folder)
        except OSError as error:  # the one before it stays, and the next may well get through
            print(f"A snapshot was not stored: {first_line(error)}")

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "cell")
        _fetch_snapshot(store, unit.key, folder, team)
        result = train(
            *(task, unit.method.instance, unit.settings, examples, validation, folder),
            seed=unit.seed,
            on_step=on_step,
            on_snapshot=save_snapshot,
            tools=tools,
            token_cache=_token_cache(unit, store),
            team=team,
        )
        if not team.leads:
            return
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
            "tools": {name: tool.key for name, tool in unit.tools.items()},
            "device": hardware(device),
            "workers": team.size,
            "cpus": demand.cpus,
            "gpus": math.ceil(demand.gpus),
            "versions": versions(LIBRARIES),
        }
        checkpoints = {path.name: _weights_hash(path) for path in result.checkpoints}
        manifest = asdict(result)
        manifest.update(checkpoints=checkpoints, provenance=provenance)
        locator.check()
        store.commit_cell(unit.key, folder, TrainedCell(**manifest))


def _fetch_snapshot(store: Store, key: str, folder: Path, team: Team) -> None:
    """All of a team get the same one, or none."""
    if not (snapshot := team.gather(store.snapshot(key))[0]):
        return
    try:
        store.files.download(snapshot, folder)
        is_whole = store.snapshot(key) == snapshot  # another study may have replaced it meanwhile
    except FileNotFoundError:
        is_whole = False
    if not all(team.gather(is_whole)):
        shutil.rmtree(folder, ignore_errors=True)
    elif team.leads:
        print(f"Resumed from {snapshot}.")


def _examples(unit: Training, store: Store, digest: str) -> Sequence[Example]:
    rows = stored_rows(store, digest, stratified=bool(unit.labels)).rows
    if unit.labels:
        outputs = {label: index for index, label in enumerate(unit.labels)}
        return mapped(lambda row: Example(row.text, outputs[row.label]), rows)
    records = store.records(unit.segments, Computation.is_decided) if unit.segments else {}
    cuts = {example_id: tuple(record["cuts"]) for example_id, record in records.items()}
    return mapped(lambda row: Example(row.text, row.label, cuts.get(row.id)), rows)


def _token_cache(unit: Training, store: Store) -> Path | None:
    """Shared by the cells that tokenise alike. A file in an object store cannot be mapped."""
    lengths = unit.settings.model_dump(include={"max_length", "max_target_length", "instruction"})
    key = key_of(model=unit.model.identity, task=unit.task.key, **lengths, **versions(LIBRARIES))
    return Path(store.files.path(f"tokens/{key}")) if store.files.is_local else None


def _weights_hash(checkpoint: Path) -> str:
    weights = [file_hash(file) for file in sorted(checkpoint.glob("*.safetensors"))]
    adapter = checkpoint / "adapter_config.json"
    # An adapter's effect also depends on its scale, which is not among its weights.
    scale = json.loads(adapter.read_bytes())["lora_alpha"] if adapter.exists() else None
    return key_of(weights=weights, scale=scale)
