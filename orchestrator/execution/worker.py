"""What training and evaluation workers have in common."""

import gc
import io
import os
import socket
import time
import traceback
from bdb import BdbQuit
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from contextvars import ContextVar

import torch

from evaluators.attacks import ResourceError
from orchestrator.common.errors import InputError, first_line
from orchestrator.common.escaping import without_secrets
from orchestrator.common.global_state import default_torch_settings
from orchestrator.execution.capacity import ResourceRequest
from orchestrator.execution.devices import Devices, device_failure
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
DEAD_GPU = (
    "After such an error the GPU is of no use to this process, so all later work fails too. Run "
    "again without --no-ray, and only the unit at fault will."
)
OUT_OF_MEMORY = "Out of memory."
OUT_OF_MEMORY_SIGNS = ("can't allocate memory", "out of memory", "low on memory", "OOM killer")
# With these words, Ray lists the memory killer among its guesses for any worker that died.
GUESS_SIGNS = ("some potential root causes", "some common causes include")
FULL_DISK_SIGNS = ("No space left on device", "Disk quota exceeded")
IN_PROCESS = ContextVar("in_process", default=False)
"""Whether units run in the caller's process, where a debugger may be in use."""


def claim_device(request: ResourceRequest, needs_bf16: bool = False) -> str:
    torch.set_num_threads(max(1, int(request.cpus)))
    if not IN_PROCESS.get():  # importing transformers makes a million objects, and no garbage
        gc.set_threshold(20_000)
    if not request.gpus and not IN_PROCESS.get():  # Ray would leave all the node's GPUs in sight
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if request.gpus:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # for one result per seed
        # The driver has not seen a node that joined after it looked.
        Devices.here()._replace(node=f"The node {socket.gethostname()}").check(needs_bf16)
    return "cuda" if request.gpus and torch.cuda.is_available() else "cpu"


def logged(store: Store, name: str, work: Callable[[], object], less: str) -> Failure | None:
    """Run one unit under torch's default settings, and keep its output in the log `name`.

    An error ends only this unit, and is not retried: it would happen again. `less` says how to
    need less memory.
    """
    output = io.StringIO()
    try:
        with default_torch_settings(), ExitStack() as redirections:
            if not IN_PROCESS.get():
                redirections.enter_context(redirect_stdout(output))
                redirections.enter_context(redirect_stderr(output))
            work()
    except BdbQuit:  # `quit` in the debugger
        raise KeyboardInterrupt from None
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and _was_raised_by_ray(error):
            raise
        trace = traceback.format_exc()
        log = store.write_log(name, output.getvalue() + trace)
        cause = FULL_DISK if any(s in trace for s in FULL_DISK_SIGNS) else cause_of(error, less)
        if IN_PROCESS.get() and device_failure():
            cause = f"{cause} {DEAD_GPU}"
        return Failure(without_secrets(cause), log, is_final=isinstance(error, Diverged))
    if output.getvalue().strip():
        store.write_log(name, output.getvalue())
    return None


def _was_raised_by_ray(error: BaseException) -> bool:
    """Ray stops its workers and Tune's trials with `sys.exit` as well."""
    *_, (frame, _line) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals.get("__name__", "").startswith("ray.")


def cause_of(error: BaseException, less: str) -> str:
    if is_out_of_memory(error):
        return f"{OUT_OF_MEMORY} {less}"
    if isinstance(error, SystemExit):
        return f"It called sys.exit({error.code!r})."
    if isinstance(error, TrainingError | InputError | ResourceError):
        return str(error)
    return f"{type(error).__name__}: {first_line(error)}"


def loss_of(error: BaseException) -> str:
    """Why a worker was lost. Ray puts a traceback before the error that one has raised."""
    return first_line(getattr(error, "cause", None) or error)


def is_out_of_memory(error: BaseException) -> bool:
    signs = any(sign in str(error) for sign in OUT_OF_MEMORY_SIGNS)
    is_guess = any(sign in str(error).lower() for sign in GUESS_SIGNS)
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
