"""The GPUs that torch can use in this process, and whether they still work."""

import os
import shutil
import subprocess
import warnings
from functools import cache
from typing import NamedTuple

import torch

from evaluators.models.hardware import gpu_has_bf16
from orchestrator.common.errors import InputError

LOGICAL_GPUS = "ORCHESTRATOR_LOGICAL_GPUS"
"""Set on a node, it lets the CPU stand in for the GPUs that Ray counts, to try a schedule."""
ON_CPUS = "There is a GPU, but torch cannot use it: {}. The CPUs do the work."
CONTEXT_BYTES = 2**30
"""What CUDA takes of a card in each process, outside torch's accounts."""


class DeviceLost(RuntimeError):
    """CUDA fails every call in this process from now on. Only a new process helps."""


class Devices(NamedTuple):
    """Of one node. Where its cards differ, the least that any of them has."""

    gpus: int = 0
    memory: int = 0
    """Of a card, in bytes; 0 where processes cannot share one."""
    has_bf16: bool = False
    problem: str = ""
    """Why torch can use no GPU."""
    node: str = "This machine"

    @classmethod
    def here(cls) -> "Devices":
        """It takes none of a card's memory."""
        with warnings.catch_warnings(record=True, action="always") as said:
            is_available = torch.cuda.is_available()
        if not is_available:
            problem = str(said[0].message).splitlines()[0] if said else _why_no_cuda()
            return cls(problem="" if os.environ.get(LOGICAL_GPUS) else problem)
        cards = [torch.cuda.get_device_properties(n) for n in range(torch.cuda.device_count())]
        memory = 0 if _is_exclusive() else min(card.total_memory for card in cards)
        are_alike = len({card.major for card in cards}) == 1
        has_bf16 = gpu_has_bf16() and (are_alike or min(card.major for card in cards) >= 8)
        return cls(len(cards), memory, has_bf16)

    def check(self, needs_bf16: bool = False) -> None:
        """For work that has been given a GPU here."""
        if self.problem:
            raise InputError(
                f"{self.node} has a GPU that torch cannot use: {self.problem}. Mend that, start "
                "Ray there with --num-gpus 0, or set resources.gpus to 0."
            )
        if needs_bf16 and self.gpus and not self.has_bf16:
            raise InputError(
                f"{self.node} has a GPU without bf16. Set training.precision to fp32, or if it is "
                "`auto`, choose anew with --refresh."
            )


def has_any_gpu() -> bool:
    """Whether this machine shows one, usable or not. Ray would count it."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and (torch.backends.mps.is_available() or bool(_ask_driver("name")))


def hold_to_share(gpus: float) -> None:
    """Ray only counts fractions of a card, so one cell could take the others' memory."""
    total = torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory
    share = max(gpus - CONTEXT_BYTES / total, gpus / 2) if gpus < 1 else 1.0
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(share)
    torch.cuda.reset_peak_memory_stats()


def peak_memory() -> int:
    return torch.cuda.max_memory_reserved() if torch.cuda.is_initialized() else 0


def device_failure() -> str | None:
    """The error that has ended this process's use of CUDA, such as a device-side assert."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError as error:
        return str(error).splitlines()[0]
    return None


def leave_if_device_failed() -> None:
    """Ray then takes the worker for lost, and gives its work to a new one."""
    if failure := device_failure():
        raise DeviceLost(f"its GPU stopped working ({failure})")


def _why_no_cuda() -> str:
    if torch.backends.mps.is_available():
        return "Apple's GPUs are not supported"
    if not (torch.version.cuda or torch.version.hip):
        return f"torch {torch.__version__} is a build for CPUs"
    return "CUDA finds no device"


def _is_exclusive() -> bool:
    """In this compute mode, common under Slurm, a card refuses a second process."""
    return "Exclusive" in _ask_driver("compute_mode")


@cache
def _ask_driver(field: str) -> str:
    if not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, check=True, timeout=30).stdout
    except (OSError, subprocess.SubprocessError):
        return ""
