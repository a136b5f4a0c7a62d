"""A study's results: one number a row."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.grid.cells import settings_json
from orchestrator.report.names import cell_names
from orchestrator.report.scores import CellScores
from orchestrator.report.tables import Section, build_sections

if TYPE_CHECKING:
    import pandas

COLUMNS = (
    *("dataset", "model", "method", "settings", "seed", "cell"),
    *("eval_dataset", "split", "evaluation", "evaluation_settings", "metric", "value"),
)


@dataclass(frozen=True, repr=False)
class Results:
    name: str
    out: Path
    cells: list[CellScores]
    newly_trained: frozenset[str]
    """The keys of the cells that had no stored weights when this run began."""

    def __repr__(self) -> str:
        counts = ", ".join(f"{self.summary[n]} {n}" for n in ("trained", "reused", "failed"))
        return f"<Results of {self.name}: {counts}>"

    def to_pandas(self) -> "pandas.DataFrame":
        """The rows of `results.csv`."""
        import pandas

        return pandas.DataFrame(self.rows, columns=list(COLUMNS))

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        return [row for scores in self.cells for row in _rows(scores)]

    @cached_property
    def sections(self) -> list[Section]:
        return build_sections(self.cells)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The content of `summary.json`."""
        counts = dict.fromkeys(("trained", "reused", "failed", "unfinished"), 0)
        names = cell_names([scores.planned for scores in self.cells])
        flags, failures = [], []
        for scores in self.cells:
            if scores.failures or not scores.is_complete:
                counts["failed" if scores.failures else "unfinished"] += 1
            else:
                counts["trained" if scores.planned.key in self.newly_trained else "reused"] += 1
            where = scores.planned.cell.columns
            flags += [{"flag": flag, **where, "message": text} for flag, text in scores.flags]
            failures += [
                {
                    "name": names[scores.planned],
                    **where,
                    "unit": unit,
                    "cause": f.cause,
                    "log": f.log,
                }
                for unit, f in scores.failures.items()
            ]
        return {"name": self.name, **counts, "flags": flags, "failures": failures}

    @property
    def ok(self) -> bool:
        return all(scores.is_complete for scores in self.cells)


def _rows(scores: CellScores) -> Iterator[dict[str, Any]]:
    cell = scores.planned.cell
    groups: list[tuple[str, str, dict[str, Any], dict[str, float]]] = [
        ("train", "training", {}, scores.training),
        *(("test", e.name, e.settings, metrics) for e, metrics in scores.metrics.items()),
        ("test", "all_attacks", {}, scores.all_attacks or {}),
    ]
    start = (*cell.columns.values(), scores.planned.key, cell.dataset.display)
    for split, evaluation, settings, metrics in groups:
        for metric, value in metrics.items():
            values = (*start, split, evaluation, settings_json(settings), metric, value)
            yield dict(zip(COLUMNS, values, strict=True))
