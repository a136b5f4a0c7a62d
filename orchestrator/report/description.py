"""All that the report of a study shows, as plain data.

A finished study keeps it in its folder, so that `report` and `status` need neither plan the study
again nor run its plug-ins.
"""

import gzip
import json
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ConfigDict, TypeAdapter

from orchestrator.common.files import write_local
from orchestrator.common.keys import file_hash
from orchestrator.report.figures.drawing import Chart
from orchestrator.report.tables.table import Section
from orchestrator.store.output_folder import RECORD_FILE

DESCRIPTION_FILE = "description.json.gz"
PARENT = "parent"
FORMAT = 1
"""Raise it when this data or the statistics change. A study with another is planned again."""


class Point(NamedTuple):
    name: str
    value: float
    step: int = 0


@dataclass(frozen=True)
class ChildRun:
    """What MLflow should hold for a cell, a search or a trial."""

    identity: str
    name: str
    status: str
    parameters: dict[str, str]
    tags: dict[str, str] = field(default_factory=dict)
    results: dict[str, float] = field(default_factory=dict)
    curves: list[Point] = field(default_factory=list)
    parent: str = PARENT


@dataclass(frozen=True)
class Description:
    __pydantic_config__ = ConfigDict(ser_json_inf_nan="constants")

    name: str
    study_id: str
    is_smoke: bool
    rows: list[dict[str, Any]]
    trial_rows: list[dict[str, Any]]
    statistics: list[dict[str, Any]]
    summary: dict[str, Any]
    sections: list[Section]
    charts: dict[str, dict[str, Chart]]
    """By section, then by file name."""
    examples: list[dict[str, Any]]
    """Those that the page shows."""
    example_count: int
    only_checkpoints: bool
    references: str
    grid: str
    provenance: dict[str, dict[str, str]]
    runs: list[ChildRun]
    main_metrics: list[str]
    """The columns of MLflow's saved view."""


def save_description(out: Path, described: Description, status: dict[str, Any]) -> None:
    """Its first line is all that `status` reads."""
    kept = [*out.glob("examples/*.jsonl"), *out.glob("optuna.db")]
    head: dict[str, Any] = {"made_from": _origin(out), "status": status}
    head["needs"] = sorted(str(path.relative_to(out)) for path in kept)
    with suppress(ValueError):  # a text that is not valid Unicode; the study is then planned again
        lines = json.dumps(head).encode(), TypeAdapter(Description).dump_json(described)
        write_local(out / DESCRIPTION_FILE, gzip.compress(b"\n".join(lines), 1, mtime=0))


def described_status(out: Path) -> dict[str, Any] | None:
    """None unless the study is finished, and is still the one that was described."""
    with (
        suppress(OSError, EOFError, ValueError, zlib.error),
        gzip.open(out / DESCRIPTION_FILE) as file,
    ):
        if (head := json.loads(file.readline()))["made_from"] == _origin(out):
            return head["status"]
    return None


def read_description(out: Path) -> Description | None:
    """None also if a file is gone that only the store's records can give again."""
    with suppress(OSError, EOFError, ValueError, zlib.error):
        first, rest = gzip.decompress((out / DESCRIPTION_FILE).read_bytes()).split(b"\n")
        head = json.loads(first)
        if head["made_from"] == _origin(out) and all((out / n).exists() for n in head["needs"]):
            described = TypeAdapter(Description).validate_json(rest)
            described.summary.update(trained=0, reused=len(head["status"]["cells"]))
            return described
    return None


def _origin(out: Path) -> list[Any]:
    return [FORMAT, version("robustness-orchestrator"), file_hash(out / RECORD_FILE)]
