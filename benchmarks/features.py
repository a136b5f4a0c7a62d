"""Every feature's CPU time and memory, on a small input and on one ten times as large.

Python is called in a fork of a process that has already run a study, as in a notebook. The command
pays for its imports as well. A sampler tells the model's time from the rest, and names the function
that has most of the rest. The share and the estimate are those of the time that the larger input
adds, since the fixed time stands in its own column.
"""

import argparse
import gc
import importlib
import multiprocessing
import re
import resource
import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

import orchestrator
from benchmarks.cases import Call, Case, Workshop, command_line
from benchmarks.common import set_up, show
from benchmarks.studies import cost_of

MODEL = "the model"
IN_MODEL = re.compile(
    r"(torch/nn/modules/module|torch/(optim|autograd)/\w+|torch/nn/utils/clip_grad)\.py:"
    r"(_call_impl|step|wrapper|_engine_run_backward|clip_grad_norm_)$"
    r"|models/packed\.py:(Layer|FrozenLinear)\.|tasks/packed\.py:.*__call__$"
)
OURS = re.compile(r"/(orchestrator|evaluators|trainers|search_spaces)/(?!.*site-packages)")
HEADER = ["kind", "feature", "size", "Python, s", "× 10", "MiB", "× 10", "command, s", "× 10"]
HEADER += ["in the model", "estimate ÷ time", "most of the rest"]


class Measured(NamedTuple):
    seconds: Counter[str]
    """Of the CPU, by the model or by the product's innermost function."""
    mebibytes: float
    estimate: float


@cache
def place_of(code: CodeType) -> str | None:
    name = code.co_qualname.removeprefix("Module.")
    if IN_MODEL.search(f"{code.co_filename}:{name}") or IN_MODEL.search(
        f"{code.co_filename}:{code.co_name}"
    ):
        return MODEL
    return f"{Path(code.co_filename).stem}.{name}" if OURS.search(code.co_filename) else None


def in_python(call: Call) -> Measured:
    torch.set_num_threads(1)  # renews torch's pool after a fork, before two threads race to
    seconds: Any = Counter()
    last = time.process_time()

    def sample(_: int, frame: FrameType | None) -> None:
        nonlocal last
        places = []
        while frame:
            places.append(place_of(frame.f_code))
            frame = frame.f_back
        own = MODEL if MODEL in places else next(filter(None, places), "other")
        seconds[own], last = seconds[own] + (now := time.process_time()) - last, now

    options = {n: v for n, v in call.options.items() if (call.command, n) != ("attack", "out")}
    options |= {"quiet": True} if call.command in ("run", "attack", "report", "export") else {}
    function = getattr(orchestrator, call.command.replace("report", "rebuild"))
    signal.signal(signal.SIGPROF, sample)
    signal.setitimer(signal.ITIMER_PROF, 0.01, 0.01)
    function(*call.arguments, **options)
    signal.setitimer(signal.ITIMER_PROF, 0)
    sample(0, None)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    with tempfile.TemporaryDirectory() as empty:
        plan = orchestrator.plan(call.arguments[0], empty) if call.command == "run" else None
    return Measured(seconds, peak, (plan and plan["estimate"]["rough_seconds"]) or 0)


def forked(call: Call) -> Measured:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(in_python, call).result()


def row_of(case: Case, commands: int) -> list[str]:
    """`commands` is the number of sizes at which the command is timed."""
    sizes = [case.size, 10 * case.size] if case.size else [0]
    is_command = case.kind == "command"
    costs = [cost_of(*command_line(case.call(n))) for n in sizes[: 2 if is_command else commands]]
    command = [*(f"{cost.cpu_seconds:.1f}" for cost in costs), "", ""][:2]
    start = [case.kind, case.name, f"{case.size:,} {case.unit}" if case.size else ""]
    if case.name.strip("`") in ("init", "list", "schema", "doctor"):  # doctor's time is Ray's
        return [*start, "", "", "", "", *command, "", "", ""]
    small, large = (forked(case.call(size)) for size in sizes)
    added = large.seconds.total() - small.seconds.total()
    rest = large.seconds - small.seconds
    in_model, is_timed = rest.pop(MODEL, 0), case.kind != "format" and added > 1
    estimate = large.estimate - small.estimate
    return [
        *start,
        *(f"{own.seconds.total():.1f}" for own in (small, large)),
        *(f"{own.mebibytes:.0f}" for own in (small, large)),
        *command,
        f"{min(in_model / added, 1):.0%}" if in_model and is_timed else "",
        f"{estimate / added:.2f}" if estimate and is_timed and not is_command else "",
        ", ".join(f"{name} {seconds:.1f}" for name, seconds in rest.most_common(3)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with xquad and arc_challenge")
    parser.add_argument("--synonyms", required=True, help="a JSON file")
    parser.add_argument("--only", default="", help="a pattern for the kinds and names")
    parser.add_argument(
        "--commands", type=int, default=1, choices=(0, 1, 2), help="at so many sizes"
    )
    options = parser.parse_args()
    set_up()
    with tempfile.TemporaryDirectory() as folder:
        shop = Workshop(Path(folder), options.data, str(Path(options.synonyms).resolve()))
        in_python(shop.scoring(2, attacks=["textfooler"], audit=False))
        for library in ("peft", "transformers.models.t5.modeling_t5", "orchestrator.exporting"):
            importlib.import_module(library)
        gc.freeze()
        rows = []
        for case in shop.cases():
            if re.search(options.only, f"{case.kind} {case.name}"):
                rows.append(row_of(case, options.commands))
                print(" | ".join(rows[-1]), flush=True)
    show("CPU seconds and peak memory", HEADER, rows)


if __name__ == "__main__":
    main()
