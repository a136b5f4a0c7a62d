"""Saving a run that is under way, so that it can go on after its process has died."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from trainers.team import Team

SNAPSHOT_FILE = "snapshot.pt"
EPOCH_SHARE = 1 / 60
"""An epoch's end gets a snapshot unless less than this share of the interval has passed."""


class Snapshots:
    def __init__(
        self, folder: Path, interval: float, team: Team, on_written: Callable[[], None]
    ) -> None:
        self._path, self._interval = folder / SNAPSHOT_FILE, interval
        self._team, self._on_written = team, on_written
        self._last = time.monotonic()

    def is_due(self, after_epoch: bool = False) -> bool:
        wait = self._interval * (EPOCH_SHARE if after_epoch else 1)
        return self._team.gather(time.monotonic() - self._last >= wait)[0]

    def read(self) -> dict[str, Any] | None:
        if not self._path.exists():
            return None
        return torch.load(self._path, map_location="cpu", weights_only=True)

    def write(self, state: dict[str, Any]) -> None:
        if self._team.leads:
            partial = self._path.with_suffix(".partial")
            with partial.open("wb") as file:  # given a path, torch hides the cause of a failure
                torch.save(state, file)
            partial.replace(self._path)
            self._on_written()
        self._last = time.monotonic()

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
