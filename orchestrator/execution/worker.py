"""What training and evaluation workers have in common."""

import io
import os
import time
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress

import torch

from evaluators.attacks import ResourceError
from orchestrator.common.errors import InputError, first_line
from orchestrator.common.redaction import without_secrets
from orchestrator.execution.capacity import ResourceRequest
from orchestrator.store.store import Failure, Store
from trainers import Diverged, TrainingError

LESS_FOR_TRAINING = (
    "Lower training.batch_size (or keep it and raise training.gradient_accumulation), lower "
    "training.max_length, or turn on training.gradient_checkpointing. If cells share the memory, "
    "raise resources.cpus or resources.gpus, so that fewer run at once."
)
LESS_FOR_EVALUATION = (
    "Lower training.max_length or evaluation.decoding.batch_size. If actors share the memory, "
    "raise resources.evaluation.cpus or .gpus, so that fewer run at once."
)
FULL_DISK = (
    "A disk is full: the store's, or the temporary folder of a worker. Make room and run the same "
    "command again; what had been stored is safe."
)
OUT_OF_MEMORY_SIGNS = ("can't allocate memory", "out of memory", "low on memory", "OOM killer")
FULL_DISK_SIGNS = ("No space left on device", "Disk quota exceeded")


def claim_device(demand: ResourceRequest) -> str:
    torch.set_num_threads(max(1, int(demand.cpus)))
    if not demand.gpus:  # Ray would leave every GPU of the node in sight
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    return "cuda" if demand.gpus and torch.cuda.is_available() else "cpu"


def logged(store: Store, name: str, work: Callable[[], object], less: str) -> Failure | None:
    """An error ends only this unit, and is not retried: it would happen again.

    `less` says how to need less memory.
    """
    output = io.StringIO()
    try:
        with redirect_stdout(output), redirect_stderr(output):
            work()
    except Exception as error:
        trace = traceback.format_exc()
        log = store.write_log(name, output.getvalue() + trace)
        cause = FULL_DISK if any(s in trace for s in FULL_DISK_SIGNS) else cause_of(error, less)
        return Failure(without_secrets(cause), log, is_final=isinstance(error, Diverged))
    if output.getvalue().strip():
        store.write_log(name, output.getvalue())
    return None


def cause_of(error: BaseException, less: str) -> str:
    if is_out_of_memory(error):
        return f"Out of memory. {less}"
    if isinstance(error, TrainingError | InputError | ResourceError):
        return str(error)
    return f"{type(error).__name__}: {first_line(error)}"


def is_out_of_memory(error: BaseException) -> bool:
    signs = any(sign in str(error) for sign in OUT_OF_MEMORY_SIGNS)
    # Ray lists its memory killer among the guesses for any worker that died.
    is_guess = "some potential root causes" in str(error).lower()
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (signs and not is_guess)


class Heartbeat:
    """A sign of life through the store, for workers whose calls may take hours."""

    def __init__(self, store: Store, name: str, interval: float) -> None:
        self._store, self._name, self._interval = store, name, interval
        self._last = time.monotonic()

    def __call__(self, *message: object) -> None:
        if time.monotonic() - self._last > self._interval:
            with suppress(OSError):
                self._store.files.write(
                    self._name, " ".join(map(str, (*message, time.time()))).encode()
                )
            self._last = time.monotonic()

    def read(self) -> list[str]:
        try:
            return self._store.files.read(self._name).decode().split()
        except OSError:
            return []
