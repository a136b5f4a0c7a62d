"""Keeping a process's global settings from leaking between plug-ins, units and the caller."""

import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import backends


class Setting(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]
    default: Any


def _attribute(owner: object, name: str, default: object) -> Setting:
    return Setting(partial(getattr, owner, name), partial(setattr, owner, name), default)


def _switch(getter: str, setter: str) -> Setting:
    return Setting(getattr(backends.cuda, getter), getattr(backends.cuda, setter), True)


def _matmul_precision() -> str | None:
    try:
        return torch.get_float32_matmul_precision()
    except RuntimeError:  # it was set per backend, which has settings of its own below
        return None


TORCH_SETTINGS = {
    "default dtype": Setting(torch.get_default_dtype, torch.set_default_dtype, torch.float32),
    "default device": Setting(
        lambda: str(torch.get_default_device()),
        lambda device: torch.set_default_device(None if device == "cpu" else device),
        "cpu",
    ),
    "grad mode": Setting(torch.is_grad_enabled, torch.set_grad_enabled, True),
    "anomaly detection": Setting(torch.is_anomaly_enabled, torch.set_anomaly_enabled, False),
    "deterministic algorithms": Setting(
        torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode, 0
    ),
    "flushing of denormals": Setting(
        lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal, False
    ),
    "matmul precision": Setting(
        _matmul_precision, lambda to: torch.set_float32_matmul_precision(to or "highest"), "highest"
    ),
    "mkldnn.enabled": _attribute(backends.mkldnn, "enabled", True),
    "cudnn.enabled": _attribute(backends.cudnn, "enabled", True),
    "cudnn.benchmark": _attribute(backends.cudnn, "benchmark", False),
    "cudnn.deterministic": _attribute(backends.cudnn, "deterministic", False),
    **{
        f"{kernel} attention": _switch(f"{kernel}_sdp_enabled", f"enable_{kernel}_sdp")
        for kernel in ("flash", "mem_efficient", "math", "cudnn")
    },
    **{
        f"autocast on {device}": Setting(
            partial(torch.is_autocast_enabled, device),
            partial(torch.set_autocast_enabled, device),
            False,
        )
        for device in ("cpu", "cuda")
    },
    "threads": Setting(torch.get_num_threads, torch.set_num_threads, None),
}
if hasattr(backends, "fp32_precision"):  # from torch 2.9
    TORCH_SETTINGS["fp32_precision"] = _attribute(backends, "fp32_precision", "none")
    for backend in ("cuda", "mkldnn"):
        matmul = getattr(backends, backend).matmul
        TORCH_SETTINGS[f"{backend} matmul precision"] = _attribute(matmul, "fp32_precision", "none")


def torch_settings() -> dict[str, Any]:
    return {name: setting.get() for name, setting in TORCH_SETTINGS.items()}


def apply_torch_settings(values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if TORCH_SETTINGS[name].get() != value:
            TORCH_SETTINGS[name].set(value)


@contextmanager
def default_torch_settings() -> Iterator[None]:
    """Run the block as in a fresh process, and undo whatever it changes."""
    before = torch_settings()
    with torch.inference_mode(False):
        try:
            defaults = {name: setting.default for name, setting in TORCH_SETTINGS.items()}
            apply_torch_settings(defaults | {"threads": before["threads"]})
            yield
        finally:
            apply_torch_settings(before)


@contextmanager
def random_state_kept() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
