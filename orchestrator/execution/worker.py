"""What training and evaluation workers have in common."""

import gc
import io
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import torch

from evaluators.attacks import ResourceError
from orchestrator.errors import InputError, first_line
from orchestrator.execution.capacity import Demand
from orchestrator.store.store import Store
from trainers import TrainingError

OUT_OF_MEMORY = (
    "Out of GPU memory. Raise training.gradient_accumulation, turn on "
    "training.gradient_checkpointing, or lower training.max_length."
)


@dataclass(frozen=True)
class Failure:
    cause: str
    log: str


def claim_device(demand: Demand) -> str:
    torch.set_num_threads(max(1, int(demand.cpus)))
    return "cuda" if demand.gpus and torch.cuda.is_available() else "cpu"


def free_memory() -> None:
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def logged(store: Store, log_name: str, work: Callable[[], None]) -> Failure | None:
    """An error ends only this unit, and is not retried: it would happen again."""
    output = io.StringIO()
    try:
        with redirect_stdout(output), redirect_stderr(output):
            work()
    except Exception as error:
        log = store.write_log(log_name, output.getvalue() + traceback.format_exc())
        if isinstance(error, torch.OutOfMemoryError):
            return Failure(OUT_OF_MEMORY, log)
        if isinstance(error, TrainingError | InputError | ResourceError):
            return Failure(str(error), log)
        return Failure(f"{type(error).__name__}: {first_line(error)}", log)
    if output.getvalue().strip():
        store.write_log(log_name, output.getvalue())
    return None
