"""Kills parts of one study at seeded random moments, and compares it with an undisturbed run."""

import argparse
import json
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.common import show
from benchmarks.studies import COMMAND, cost_of, numbers, toy_grid, write_grid

SIGNALS = {"SIGINT": signal.SIGINT, "SIGTERM": signal.SIGTERM, "SIGKILL": signal.SIGKILL}
VICTIMS = ("worker", "worker", "SIGKILL", "SIGINT", "SIGTERM")
EARLY_SHARE = 0.2
"""Of the kills, which fall while the command is starting. The others follow some progress."""


class Soak:
    def __init__(self, grid: str, out: Path, seed: int) -> None:
        self.command, self.out, self.draw = (
            [COMMAND, "run", grid, "--out", str(out)],
            out,
            random.Random(seed),
        )
        self.kills: Counter[str] = Counter()
        self.faults: list[str] = []
        self.finished: dict[Path, int] = {}

    def run_once(self, kills_left: int) -> bool:
        """Until the driver has been killed or has ended. Returns whether the study is done."""
        seen: set[psutil.Process] = set()
        with psutil.Popen(
            self.command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as driver:
            while kills_left and self._await_moment(driver):
                with suppress(psutil.Error):
                    seen |= set(driver.children(recursive=True))
                    victim = self.draw.choice(VICTIMS)
                    workers = [p for p in seen if p.is_running() and _is_worker(p)]
                    victim = "SIGKILL" if victim == "worker" and not workers else victim
                    self.kills[victim] += 1
                    kills_left -= 1
                    if victim != "worker":
                        driver.send_signal(SIGNALS[victim])
                        break
                    self.draw.choice(sorted(workers, key=lambda p: p.pid)).kill()
        _, alive = psutil.wait_procs(list(seen), timeout=15)
        self.faults += [f"left {p.name()}" for p in alive if p.status() != psutil.STATUS_ZOMBIE]
        now = self._finished_files()
        self.faults += [f"lost {path}" for path, _ in self.finished.items() - now.items()]
        self.finished = now
        return driver.returncode == 0

    def redone(self) -> int:
        cells = Counter(path.parent for path in self.finished if path.suffix == ".json")
        records = [
            (path.parent, json.loads(line)["id"])
            for path in self.finished
            if path.suffix == ".jsonl"
            for line in path.read_text().splitlines()
        ]
        return cells.total() - len(cells) + len(records) - len(set(records))

    def _await_moment(self, driver: psutil.Popen) -> bool:
        def written() -> set[Path]:
            snapshots = (self.out / "store").glob("snapshots/*/*.json")
            return {*self._finished_files(), *snapshots, *self.out.glob("results.csv")}

        delay = self.draw.uniform(0, 12)
        if self.draw.random() > EARLY_SHARE:
            delay, before = delay / 4, written()
            while driver.poll() is None and written() <= before:
                time.sleep(0.1)
        with suppress(psutil.TimeoutExpired):
            driver.wait(delay)
        return driver.poll() is None

    def _finished_files(self) -> dict[Path, int]:
        store = self.out / "store"
        found = [*store.glob("cells/*/*.json"), *store.glob("evaluations/*/*.jsonl")]
        return {path: path.stat().st_mtime_ns for path in found}


def _is_worker(process: psutil.Process) -> bool:
    return " ".join(process.cmdline()).startswith(("ray::Implicit", "ray::Evaluator"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # or a background job's runs ignore it
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        methods = ["finetune", {"name": "tavat", "epsilon": 0.01}, {"name": "dsrm", "epsilon": 0.3}]
        training = {"epochs": 4, "learning_rate": 0.01, "checkpoint_seconds": 0.3}
        evaluation = {"attacks": ["deepwordbug"], "perturbations": ["typo"], "audit": True}
        grid = toy_grid(folder, 2000, methods=methods, seeds=[0, 1], training=training)
        path = write_grid(folder, grid | {"evaluation": evaluation | {"examples": 160}})
        cost_of(COMMAND, "run", path, "--out", str(folder / "undisturbed"))

        soak, runs = Soak(path, folder / "soaked", options.seed), 1
        while not soak.run_once(left := options.kills - soak.kills.total()):
            runs += 1
            if not left:
                raise SystemExit("An undisturbed last run failed.")

        from mlflow import MlflowClient

        client = MlflowClient(f"sqlite:///{soak.out}/mlflow.db")
        names = Counter(run.info.run_name for run in client.search_runs(["1"]))
        found = {
            "kills": ", ".join(f"{count} {name}" for name, count in soak.kills.most_common()),
            "runs of the command": runs,
            "numbers": len(numbers(soak.out)) - 1,
            "equal to the undisturbed run's": numbers(soak.out) == numbers(folder / "undisturbed"),
            "cells or records computed twice": soak.redone(),
            "MLflow runs, and distinct ones": f"{names.total()}, {len(names)}",
            "lost files and left processes": soak.faults,
        }
    show("Soak", ["", "outcome"], [[name, str(value)] for name, value in found.items()])


if __name__ == "__main__":
    main()
