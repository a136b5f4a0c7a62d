"""A lock for runs that share a store. S3 has none, so each leaves a mark and looks for others'."""

import random
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from orchestrator.common.files import Files

RENEWED_AFTER, LAPSES_AFTER, PAUSE = 3.0, 20.0, 0.3
"""Seconds. A mark that stays as it is for long has been left by a process that died."""


class Lease:
    def __init__(self, files: Files, name: str, pulse: Callable[[], None]) -> None:
        self._files, self._suffix, self._pulse = files, f".{name}.lease", pulse
        self._mark: str | None = None
        self._marked_at = 0.0

    def hold(self) -> bool:
        """Waits for it, or renews it. True if another may have held it since the last call."""
        age = time.monotonic() - self._marked_at
        if self._mark and age < LAPSES_AFTER / 2:
            if age > RENEWED_AFTER:
                self._renew()
            return False
        first_seen: dict[str, float] = {}  # by our own clock, since other machines' may differ
        while True:
            if not self._others(first_seen):
                self._renew()
                if not self._others(first_seen):
                    return True
            self.release()
            self._pulse()
            time.sleep(random.SystemRandom().uniform(0, PAUSE))

    def release(self) -> None:
        self._remove(self._mark)
        self._mark = None

    def _renew(self) -> None:
        old, self._mark = self._mark, f"scratch/{uuid.uuid4().hex}{self._suffix}"
        self._files.write(self._mark, b"")
        self._marked_at = time.monotonic()
        self._remove(old)

    def _others(self, first_seen: dict[str, float]) -> bool:
        others = set(self._files.names("scratch", self._suffix)) - {self._mark}
        now = time.monotonic()
        lapsed = {mark for mark in others if now - first_seen.setdefault(mark, now) > LAPSES_AFTER}
        for mark in lapsed:
            self._remove(mark)
        return others != lapsed

    def _remove(self, mark: str | None) -> None:
        if mark:
            with suppress(OSError):
                self._files.remove(mark)
