"""A method and an attack that meet with an accident once, and are otherwise the built-in ones."""

import gc
import json
import os
import signal
import sys
import time
from pathlib import Path

import psutil
import torch

from evaluators.attacks import DeepWordBug
from trainers.methods import TAVAT


def wait_while_it_exists(path):
    deadline = time.monotonic() + 600
    while path.exists() and time.monotonic() < deadline:
        time.sleep(0.1)


def break_the_device():
    """From now on this process fails as after a device-side assert."""

    def fail(*_):
        raise RuntimeError("CUDA error: device-side assert triggered")

    torch.cuda.is_initialized, torch.cuda.synchronize = lambda: True, fail
    torch.nn.functional.layer_norm = fail
    fail()


ACCIDENTS = {
    "kill": lambda _: os.kill(os.getpid(), signal.SIGKILL),
    "freeze": lambda _: os.kill(os.getpid(), signal.SIGSTOP),
    "wait": wait_while_it_exists,
    "device": lambda _: break_the_device(),
    "memory": lambda _: torch.empty(2**46),
}


def meet(folder, moment):
    """A file named after the moment holds the accident, and is left with this process's id."""
    order = Path(folder, moment)
    try:
        taken = order.rename(order.with_suffix(".met"))
    except FileNotFoundError:
        return
    accident = ACCIDENTS[taken.read_text()]
    order.with_suffix(".pid").write_text(str(os.getpid()))
    accident(taken)


class Unlucky(TAVAT):
    name = "unlucky"
    not_in_key = frozenset({"folder"})
    folder: str

    def step(self, batches, context):
        step = next(iter(context.optimiser)).step
        with Path(self.folder, "steps").open("a") as log:
            print(step, file=log)
        if step == 1:
            self.describe_worker(context)
        meet(self.folder, f"step-{step}")
        return super().step(batches, context)

    def describe_worker(self, context):
        tasks = sum(type(found) is type(context.task) for found in gc.get_objects())
        seen = {"pid": os.getpid(), "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"), "models": tasks}
        seen["workers"] = context.team.size
        seen["addresses"] = [c.laddr.ip for c in psutil.Process().net_connections()]
        if (ray := sys.modules.get("ray")) and ray.is_initialized():
            seen["node"] = ray.get_runtime_context().get_node_id()
        with Path(self.folder, "workers").open("a") as log:
            print(json.dumps(seen), file=log)


class UnluckyAttack(DeepWordBug):
    name = "unlucky_attack"
    not_in_key = frozenset({"folder", "timeout"})
    folder: str

    def recipe(self, toolkit):
        meet(self.folder, "attack")
        meet(self.folder, "second-attack")
        return super().recipe(toolkit)
