"""This machine: what results are computed with, and its memory."""

import ctypes
import gc
import platform
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import torch

LIBRARIES = (
    *("robustness-orchestrator", "torch", "transformers", "peft", "textattack"),
    *("sentence-transformers", "bert-score", "rouge-score", "optuna", "ray", "mlflow"),
)
_version = cache(version)


def this_machine() -> dict[str, str]:
    return {"hardware": hardware("cpu")} | versions(LIBRARIES)


def versions(libraries: Iterable[str]) -> dict[str, str]:
    return {"python": platform.python_version()} | {name: _version(name) for name in libraries}


@cache
def hardware(device: str) -> str:
    if device.startswith("cuda"):
        return torch.cuda.get_device_name(device)
    with suppress(OSError):
        if named := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return named[1]
    return platform.processor() or platform.machine()


def free_memory() -> None:
    gc.collect()
    # glibc keeps freed memory in an arena for each thread, and Tune gives each cell a new thread.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
    if torch.cuda.is_initialized():
        with suppress(RuntimeError):  # a GPU that has failed is dealt with where it was used
            torch.cuda.empty_cache()
