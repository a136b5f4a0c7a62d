"""What an output folder settles once, so that later runs give the same keys."""

import json
import re
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from orchestrator.common.errors import InputError
from orchestrator.common.files import write_local
from orchestrator.common.keys import file_hash

PINS_FILE = "pins.json"
COMMIT = re.compile(r"[0-9a-f]{40}")


class Pins:
    def __init__(
        self, out: Path, refresh: bool = False, upgraded: Callable[[Any], Any] = dict
    ) -> None:
        self._path, self._upgraded = out / PINS_FILE, upgraded
        fresh = {"revisions": {}, "files": {}, "packing": True}
        self._data: dict[str, Any] = {"study": uuid.uuid4().hex} | fresh
        if self._path.exists():
            try:
                self._data |= upgraded(json.loads(self._path.read_bytes()))
            except (ValueError, TypeError):
                raise InputError(f"{self._path} is damaged. Delete it to pin anew.") from None
        if refresh:
            self._data = {"study": self.study} | fresh

    @property
    def study(self) -> str:
        """Tells this folder's runs from others on a shared MLflow server."""
        return self._data["study"]

    @property
    def machine(self) -> dict[str, str]:
        """Of the latest run that computed anything."""
        return self._data.get("machine", {})

    @machine.setter
    def machine(self, described: dict[str, str]) -> None:
        self._data["machine"] = described

    def revision(self, repository: str, wanted: str | None, look_up: Callable[[], str]) -> str:
        if wanted and COMMIT.fullmatch(wanted):
            return wanted
        revisions, name = self._data["revisions"], f"{repository}@{wanted or 'main'}"
        if name not in revisions:
            revisions[name] = look_up()
        return revisions[name]

    @property
    def allows_packing(self) -> bool:
        return self._data["packing"]

    def precision(self, look_up: Callable[[], str], without_gpu: bool = False) -> str:
        """What `precision: auto` means here, even if the folder is later opened on a laptop."""
        name = "cpu_precision" if without_gpu else "precision"
        if name not in self._data:
            self._data[name] = look_up()
        return self._data[name]

    def file(self, path: Path) -> dict[str, Any]:
        """Its hash and stamp. Gigabytes are hashed again only when the file has been touched."""
        stamp, known = stamp_of(path), self._data["files"].get(str(path))
        if not known or known["stamp"] != stamp:
            known = self._data["files"][str(path)] = {"stamp": stamp, "sha256": file_hash(path)}
        return known

    def save_revisions(self) -> None:
        """Leaves the precision open: `fetch` may run on a login node that has no GPU."""
        saved = Pins(self._path.parent, upgraded=self._upgraded)
        saved._data["revisions"] = self._data["revisions"] | saved._data["revisions"]
        saved.save()

    def save(self) -> None:
        write_local(self._path, json.dumps(self._data, indent=2, sort_keys=True) + "\n")


def stamp_of(path: Path) -> list[int]:
    """Changes whenever the file is written to."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
