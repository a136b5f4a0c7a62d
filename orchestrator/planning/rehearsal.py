"""Sending a few rows through each model before any long work, as the run will send them all."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import psutil
import torch

from evaluators.models.architectures import quantisation_of
from evaluators.models.loading import ModelError, agree, load_tokenizer
from evaluators.models.prompts import REQUEST, render_chat
from evaluators.protocols import fields_of, with_fields
from orchestrator.common.errors import InputError
from orchestrator.common.global_state import default_torch_settings, random_state_kept
from orchestrator.common.machine import versions
from orchestrator.data.rows import Row
from orchestrator.models.hub import quiet_downloads
from orchestrator.models.loading import LoadedTargets
from orchestrator.models.pretrained import Pretrained
from orchestrator.models.units import parts_of
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.model_checks import check_placeholders
from orchestrator.planning.pending import PendingWork
from orchestrator.planning.study import Study
from trainers import Classifier, Decoding, Example

ROWS, CHARACTERS, NEW_TOKENS = 3, 300, 4
MOST_BYTES = 2**31
"""Of weights. A larger model would hold the driver up, which may be a cluster's login node."""
MEMORY_PER_BYTE = 4


def rehearse(study: Study, pending: PendingWork) -> Iterator[str]:
    """Raises `InputError` for a model that fails, and yields a note for each that is not tried."""
    # Not with the other checks: a study that once sent such braces as text must still open.
    for cell in (*pending.cells, *study.awaited_runs):
        check_placeholders(cell.cell, cell.dataset)
    cells = [
        cell for cell in (*pending.cells, *study.awaited_runs) if cell.untrained.server is None
    ]
    distinct = {
        (
            cell.cell.model.display,
            cell.task.name,
            cell.dataset.is_pairs,
            cell.training and cell.training.settings.lora,
        ): cell
        for cell in cells
        # One that has trained has shown that it can be loaded.
        if not (cell.training and cell.trained(study.store))
    }
    for cell in distinct.values():
        parts = [p for p in parts_of(cell.untrained.model) if isinstance(p, Pretrained)]
        if not parts or (reason := _obstacle(parts, cell)) == "":
            continue
        with _explained(cell.cell.model.display, parts), _leaving_no_trace():
            if reason:
                _try_tokenizer(parts)
            else:
                (_try_training if cell.training else _try_scoring)(study, cell)
        if reason:
            yield f"{cell.cell.model.display} {reason}, so only its tokenizer was tried here."


def _obstacle(parts: Sequence[Pretrained], cell: PlannedCell) -> str | None:
    """Why its weights are not tried; empty if they are yet to be downloaded."""
    if None in (sizes := [part.bytes_here() for part in parts]):
        return ""
    room = min(MOST_BYTES, psutil.virtual_memory().available // MEMORY_PER_BYTE)
    if sum(filter(None, sizes)) > room:
        return "is large"
    if quantisation_of(parts[-1].config) and (
        cell.cell.resources.gpus or torch.cuda.is_available()
    ):
        return "is quantised for a GPU"
    return None


def _rows(cell: PlannedCell) -> list[Row]:
    rows = cell.dataset.splits["test"]
    return [rows.row(example) for example in rows.sampling_order[:ROWS]]


def _try_tokenizer(parts: Sequence[Pretrained]) -> None:
    own = next((p for p in parts if (p.folder() / "tokenizer_config.json").exists()), parts[-1])
    tokenizer = load_tokenizer(own.folder(), own.trust_remote_code)
    tokenizer(render_chat(tokenizer, REQUEST)[0] if tokenizer.chat_template else REQUEST)


@torch.no_grad()
def _try_training(study: Study, cell: PlannedCell) -> None:
    unit = cell.training
    assert unit is not None
    settings = unit.settings.model_copy(update={"precision": "fp32"})
    path, options = unit.model.folder(), {"seed": 0, "device": "cpu", **unit.model.trust}
    task = cell.task.for_training(path, unit.labels, settings, **options)
    outputs = (
        cell.untrained.output_of(r.label) if unit.labels else _short(r.label) for r in _rows(cell)
    )
    texts = (_short(row.text) for row in _rows(cell))
    task.forward(task.collate(task.encode([*map(Example, texts, outputs)])))


def _try_scoring(study: Study, cell: PlannedCell) -> None:
    target, texts = (
        replace(cell.untrained.undefended, threshold=None),
        [_short(row.text) for row in _rows(cell)],
    )
    targets = LoadedTargets(study.store, "cpu")
    if cell.task.writes:
        decoding = Decoding(max_new_tokens=NEW_TOKENS)
        targets.summariser(replace(target, bf16=False), decoding).summarise(texts)
        return
    victim = targets.victim(target)
    logits, model = victim.logits(texts), victim.classifier
    if type(model) is Classifier and not agree(logits, model.own_logits(texts)):
        raise ModelError(
            "Its scores change with the other texts in a batch. Score it as a `function` that "
            "takes them one at a time."
        )


def _short(text: Any) -> Any:
    return (
        with_fields(text[:CHARACTERS], fields_of(text))
        if isinstance(text, str)
        else tuple(map(_short, text))
    )


@contextmanager
def _leaving_no_trace() -> Iterator[None]:
    from transformers.utils import logging

    from evaluators.models.loading import without_progress_bars

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        with (
            default_torch_settings(),
            random_state_kept(),
            quiet_downloads(True),
            without_progress_bars(),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        logging.set_verbosity(verbosity)


@contextmanager
def _explained(name: str, parts: Sequence[Pretrained]) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # transformers and PEFT have no common base for their failures
        is_ours = isinstance(error, InputError | ModelError)
        cause = (
            str(error)
            if is_ours
            else f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        )
        config, installed = parts[-1].config, versions(["transformers"])["transformers"]
        saved = str(config.get("transformers_version") or installed)
        cure = "" if is_ours else "If transformers itself can run it, score it as a `function`."
        if method := quantisation_of(config):
            cure = (
                f"It is quantised with {method}. Use its unquantised weights, for adapters as "
                "their `base`; or serve it, and list it as an `endpoint`."
            )
        elif not is_ours and saved.partition(".")[0] != installed.partition(".")[0]:
            cure = (
                f"It was saved by transformers {saved}, and this is {installed}: try that version."
            )
        raise InputError(
            f"{name} fails on a few rows. {cause.rstrip('.')}. {cure}".strip()
        ) from error
