"""Progress on standard error: live bars on a terminal, plain lines otherwise."""

import sys
import time
from types import TracebackType
from typing import Self

from rich import progress as bars
from rich.console import Console
from rich.table import Column

from orchestrator.common.escaping import printable, without_secrets

SECONDS_BETWEEN_LINES, SECONDS_FOR_A_RATE = 30, 5


class Progress:
    def __init__(self, quiet: bool = False, bars_allowed: bool = True) -> None:
        self._console = Console(
            file=sys.stderr, quiet=quiet, highlight=False, markup=False, emoji=False
        )
        self.is_live = self._console.is_terminal and bars_allowed and not quiet
        self._bars = bars.Progress(
            bars.TextColumn(
                "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=3)
            ),
            bars.BarColumn(None, table_column=Column(ratio=2)),
            bars.MofNCompleteColumn(),
            bars.TimeElapsedColumn(),
            bars.TextColumn("{task.fields[left]}", markup=False),
            console=self._console,
            transient=True,
            expand=True,
            redirect_stdout=False,
            refresh_per_second=2,
        )
        self._tasks: dict[str, bars.TaskID] = {}
        self.running: dict[str, list[int]] = {}
        """Each training cell's steps, done and in all."""
        self._cells = [0, 0]
        self.examples = [0, 0]
        self._last_line = time.monotonic()
        self._first_seen: dict[str, tuple[float, int]] = {}

    def __enter__(self) -> Self:
        self._first_seen.clear()
        if self.is_live:
            self._bars.start()
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        if self.is_live:
            self._bars.stop()

    def note(self, message: str) -> None:
        self._console.print(printable(without_secrets(message)), soft_wrap=True)
        self._last_line = time.monotonic()

    def expect_cells(self, count: int) -> None:
        self._cells[1] += count
        if count:
            self._show("Cells trained", *self._cells)

    def training_started(self, name: str, resumed: bool) -> None:
        self.running[name] = [0, 0]
        self._show(f"  {name}", 0, None)
        if resumed or not self.is_live:
            self.note(f"{name}: {'resuming' if resumed else 'training'}")

    def training_advanced(self, name: str, done: int, total: int) -> None:
        # Validation, or a method's own attack, can take minutes in which no step is made.
        between = "working between steps, after " if self.running.get(name) == [done, total] else ""
        self.running[name] = [done, total]
        left = self._show(f"  {name}", done, total)
        self._now_and_then(f"{name}: {between}step {done} of {total}", left)

    def training_ended(self, name: str, outcome: str) -> None:
        self.running.pop(name, None)
        if f"  {name}" in self._tasks:
            self._bars.remove_task(self._tasks.pop(f"  {name}"))
        self._cells[0] += 1
        self._first_seen.pop(f"  {name}", None)
        self._show("Cells trained", *self._cells)
        self.note(f"{name}: {outcome} ({self._cells[0]} of {self._cells[1]})")

    def expect_examples(self, count: int) -> None:
        self.examples[1] += count
        if count:
            self._show("Examples evaluated", *self.examples)

    def examples_done(self, count: int) -> None:
        self.examples[0] += count
        if count:
            self.examples_under_way(0)

    def examples_under_way(self, count: int) -> None:
        """So many more have ended, in shards that have not."""
        done, total = min(self.examples[0] + count, self.examples[1]), self.examples[1]
        if total:
            left = self._show("Examples evaluated", done, total)
            self._now_and_then(f"Evaluated {done} of {total} examples", left)

    def _show(self, description: str, done: int, total: int | None) -> str:
        """Returns the time left, at the rate since the first that was done."""
        now, left = time.monotonic(), ""
        if done and total and done < total:
            since, before = self._first_seen.setdefault(description, (now, done))
            if done > before and now - since > SECONDS_FOR_A_RATE:
                left = f"about {duration((total - done) * (now - since) / (done - before))} left"
        if description not in self._tasks:
            self._tasks[description] = self._bars.add_task(
                printable(description), total=total, left=""
            )
        self._bars.update(self._tasks[description], completed=done, total=total, left=left)
        return left

    def _now_and_then(self, *parts: str) -> None:
        if not self.is_live and time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES:
            self.note(", ".join(filter(None, parts)))


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s"


def rough_sentence(seconds: float, device: str) -> str:
    return f"All that is missing takes roughly {duration(seconds)} of {device}."
