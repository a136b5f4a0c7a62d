"""Trying methods on a GPU against the CPU, at toy size. It needs no download and no pytest."""

import io
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from evaluators.models.hardware import gpu_has_bf16
from evaluators.models.summariser import Decoding, Summariser
from trainers import methods
from trainers.capture import count_syncs
from trainers.methods.base import Method
from trainers.settings import CLASSIFICATION
from trainers.stepper import Stepper
from trainers.testing.toys import toy_documents, toy_model, toy_stepper

TRIED: tuple[Method, ...] = (
    methods.FineTune(),
    methods.LabelSmoothing(),
    methods.PGD(steps=2),
    methods.FreeLB(steps=2, epsilon=0.04),
    methods.FreeLBPlusPlus(steps=2),
    methods.TAVAT(),
    methods.InfoBERT(steps=2),
    methods.FloodingX(level=5.0),
    methods.DSRM(epsilon=3.0),
    methods.R3F(sigma=0.05),
    methods.SMART(),
    methods.S2R2(),
    methods.Augment(edits="both", rate=0.8, worst_of=2, consistency=1.0),
    methods.AdversarialTraining(clean_epochs=0, max_attempts=8),
    methods.ASCC(steps=2),
    methods.RanMASK(),
    methods.CertED(),
)
"""Every built-in method that trains, set so that it acts from its first step."""
TOLERANCE = 2e-3
"""Of a float32 gradient's norm. Other kernels move it far less, and a fault far more."""
BATCH = 8


class DeviceFault(Exception):
    """The device gives another result than it should."""


def check_method(method: Method, device: str = "cuda") -> float:
    """Raise for a fault. Gives the gradient's distance from the CPU's, relative to its norm."""
    task = method.tasks[0]
    on_cpu, on_device = (_gradient(method, task, where) for where in ("cpu", device))
    distance = ((on_device - on_cpu).norm() / on_cpu.norm()).item()
    if not distance <= TOLERANCE:
        raise DeviceFault(f"its gradient differs from the CPU's by {distance:.1e} of its norm")
    frugal: dict[str, Any] = {
        "gradient_accumulation": 2,
        "gradient_checkpointing": True,
        "lora": {},
    }
    precision = "bf16" if gpu_has_bf16() else "fp32"
    stepper = toy_stepper(
        method, "llama", task=method.tasks[-1], device=device, precision=precision, **frugal
    )
    stepper.step(stepper.rows[:BATCH])  # it raises unless all is finite
    return distance


def describe_method(method: Method) -> str:
    distance, syncs = check_method(method), syncs_per_step(method)
    captured = f", {check_capture(method)}" if method.capturable else ""
    return f"gradient within {distance:.0e} of the CPU's, {syncs} syncs a step{captured}"


def check_dropout_and_resuming(device: str = "cuda") -> None:
    """Both rest on saving and setting the device's own random state."""
    first, second = (toy_stepper(methods.FreeLB(steps=2), device=device) for _ in range(2))
    task, rows = first.task, first.rows[:BATCH]
    batch = task.collate(rows)
    same = [task.forward(batch).losses for _ in first.context.same_dropout(2)]
    if not torch.allclose(same[0], same[1]) or torch.allclose(same[0], task.forward(batch).losses):
        raise DeviceFault("passes that should share their dropout masks do not")

    first.step(rows)
    torch.save(first.state(), saved := io.BytesIO())
    expected = first.step(rows)["loss"]
    second.restore(torch.load(io.BytesIO(saved.getvalue()), "cpu", weights_only=True))
    second.epoch(1)
    if not abs((found := second.step(rows)["loss"]) - expected) <= 1e-4 * expected:
        raise DeviceFault(f"a resumed step has the loss {found:.5f}, not {expected:.5f}")


def check_generation(device: str = "cuda") -> None:
    texts = [str(example.text) for example in toy_documents(4)]
    for architecture in ("t5", "llama"):
        on_cpu, on_device = (
            toy_summariser(architecture, d).summarise(texts) for d in ("cpu", device)
        )
        if on_device != on_cpu:
            raise DeviceFault(f"{architecture} writes {on_device}, and on the CPU {on_cpu}")


def toy_summariser(architecture: str, device: str, bf16: bool = False, **more: Any) -> Summariser:
    short: dict[str, Any] = {"max_new_tokens": 6, "min_new_tokens": 6, "no_repeat_ngram": 2}
    decoding = Decoding(**short | more)
    path = toy_model(architecture, "summarisation")
    return Summariser.load(path, decoding=decoding, bf16=bf16, device=device)


def syncs_per_step(method: Method, device: str = "cuda") -> int:
    stepper = _stepper(method, method.tasks[0], device)
    stepper.step(stepper.rows[:BATCH])
    return count_syncs(lambda: stepper.advance(stepper.rows[:BATCH]))


def check_capture(method: Method, device: str = "cuda", **training: Any) -> str:
    """Replayed steps, on batches that change, must give the weights of steps that are not."""
    weights, replays = [], 0
    for replayed in (True, False):
        stepper = toy_stepper(method, device=device, packing=True, capture=True, **training)
        assert stepper.captured is not None
        stepper.captured.has_failed = not replayed
        start = torch.cat([p.detach().flatten() for p in stepper.parameters])
        for first in range(5):
            stepper.step(stepper.rows[first : first + BATCH])
        if stepper.context.warnings:
            raise DeviceFault(stepper.context.warnings[0])
        weights.append(torch.cat([p.detach().flatten() for p in stepper.parameters]) - start)
        replays += stepper.captured.replays
    distance = ((weights[0] - weights[1]).norm() / weights[1].norm()).item()
    if not (replays and distance <= TOLERANCE):
        raise DeviceFault(f"{replays} replays moved the weights otherwise, by {distance:.1e}")
    return f"{replays} replays within {distance:.0e} of plain steps"


def check_repeatable(device: str = "cuda") -> str:
    def weights() -> Tensor:
        stepper = _stepper(methods.FreeLB(steps=2), CLASSIFICATION, device)
        for first in range(4):
            stepper.step(stepper.rows[first : first + BATCH])
        return torch.cat([parameter.detach().flatten() for parameter in stepper.parameters])

    if spread := (weights() - weights()).abs().max().item():
        raise DeviceFault(f"two runs of one seed differ by up to {spread:.1e} in a weight")
    return "two runs of one seed give the same weights"


def busy_share(work: Callable[[], object]) -> float:
    """The share of the work's time in which the GPU runs a kernel or a copy."""
    from torch.profiler import ProfilerActivity, profile

    def timed() -> float:
        torch.cuda.synchronize()
        started = time.perf_counter()
        work()
        torch.cuda.synchronize()
        return time.perf_counter() - started

    # The profiler slows the host, so the whole is timed without it.
    seconds = timed()
    with profile(activities=[ProfilerActivity.CUDA]) as profiled:
        timed()
    kernels = (e for e in profiled.events() if e.device_type == torch.autograd.DeviceType.CUDA)
    return sum(event.time_range.elapsed_us() for event in kernels) / 1e6 / seconds


def describe_load(device: str = "cuda") -> str:
    stepper = _stepper(methods.FineTune(), CLASSIFICATION, device)
    stepper.step(stepper.rows[:BATCH])
    share = busy_share(lambda: [stepper.step(stepper.rows[:BATCH]) for _ in range(3)])
    return f"one toy cell keeps the GPU busy {share:.0%} of the time"


def _stepper(method: Method, task: str, device: str, exact: bool = False) -> Stepper:
    if task == CLASSIFICATION:
        return toy_stepper(method, "bert", device=device, packing=True, exact=exact)
    return toy_stepper(method, "t5", task=task, device=device, lora={})


def _gradient(method: Method, task: str, device: str) -> Tensor:
    with _HostDraws():
        # In float32, rounding alone moves DSRM's first virtual step of AdamW by several per cent.
        stepper = _stepper(method, task, device, exact=isinstance(method, methods.DSRM))
        with stepper.task.without_dropout():
            stepper.compute_gradients(stepper.rows[:BATCH])
    return torch.cat([p.grad.flatten() for p in stepper.parameters if p.grad is not None]).cpu()


class _HostDraws(TorchFunctionMode):
    """Makes a method's random draws on the host, since a GPU's generators give other numbers."""

    def __init__(self) -> None:
        super().__init__()
        self._generator, self._draws = torch.Generator(), 0

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        if not options.get("generator"):
            return function(*arguments, **options)
        self._draws += 1
        self._generator.manual_seed(self._draws)  # a GPU also draws for padding
        tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
        device = options.get("device") or (tensors[0].device if tensors else "cpu")
        on_host = [a.cpu() if isinstance(a, Tensor) else a for a in arguments]
        moved = {"generator": self._generator} | ({"device": "cpu"} if "device" in options else {})
        drawn = function(*on_host, **options | moved)
        return arguments[0].copy_(drawn) if function.__name__.endswith("_") else drawn.to(device)
