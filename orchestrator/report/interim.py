"""Keeping the tables and MLflow current during a long study, in a small share of its time."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from orchestrator.common.progress import Progress
from orchestrator.planning.study import Study
from orchestrator.store.output_folder import Activity

SECONDS_BETWEEN_REPORTS = 300


class InterimReports(ThreadPoolExecutor):
    """Leaving it waits for a report that is being written."""

    def __init__(
        self, out: Path, progress: Progress, write: Callable[[Study], object], aside: bool
    ) -> None:
        """`aside` writes on a thread, so that the scheduler goes on. That is not for a process
        that also computes units, since those set and restore global state."""
        super().__init__(1)
        self._activity, self._progress, self._write = Activity(out), progress, write
        self._aside, self._due = aside, time.monotonic() + SECONDS_BETWEEN_REPORTS

    def tick(self, study: Study) -> None:
        self._activity.update(self._progress)
        if time.monotonic() > self._due:
            self._due = math.inf
            if self._aside:
                self.submit(self._report, study)
            else:
                self._report(study)

    def _report(self, study: Study) -> None:
        started = time.monotonic()
        with suppress(OSError):  # no reason to stop training; the last report will tell
            self._write(study)
        share = 10 if self._aside else 100
        ended = time.monotonic()
        self._due = ended + max(SECONDS_BETWEEN_REPORTS, share * (ended - started))
