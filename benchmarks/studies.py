"""Running the command on a grid, for the benchmarks of whole studies."""

import csv
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from trainers.testing.toys import LABELS, toy_examples, toy_model

COMMAND = str(Path(sys.executable).with_name("orchestrator"))


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    """Of the process itself, without its children."""
    peak_bytes: int
    """Without the pages of mapped files, which the system takes back when it needs them."""


def write_grid(folder: Path, grid: dict[str, Any]) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "grid.yaml").write_text(json.dumps(grid))
    return str(folder / "grid.yaml")


def toy_grid(folder: Path, rows: int, **changes: Any) -> dict[str, Any]:
    data = folder / f"colours-{rows}.jsonl"
    lines = (
        json.dumps({"text": e.text, "label": LABELS[int(e.label)]}) for e in toy_examples(rows)
    )
    data.write_text("\n".join(lines))
    model = {"path": str(toy_model("bert")), "as": "toy"}
    return {"name": "toy", "models": [model], "datasets": [str(data)]} | changes


def cost_of(*command: str) -> Cost:
    started, cpu, peak = time.perf_counter(), 0.0, 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            try:
                memory = process.memory_info()
                cpu, peak = sum(process.cpu_times()[:2]), max(peak, memory.rss - memory.shared)
            except psutil.Error:
                break
            time.sleep(0.1)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} ended with status {process.returncode}.")
    return Cost(time.perf_counter() - started, cpu, peak)


def numbers(out: Path) -> list[list[str]]:
    """All of results.csv but the times."""
    with (out / "results.csv").open() as file:
        return [row for row in csv.reader(file) if not row[-2].startswith("seconds")]
