"""What a run gives back."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.report.description import Description
from orchestrator.report.tables.table import Section

if TYPE_CHECKING:
    import pandas

COLUMNS = (
    *("dataset", "model", "method", "settings", "seed", "cell"),
    *("eval_dataset", "split", "evaluation", "evaluation_settings", "metric", "value"),
)
STATISTICS_COLUMNS = (
    *("section", "method", "evaluation", "metric", "seeds", "examples", "mean", "low", "high"),
    *("baseline", "difference", "difference_low", "difference_high", "p_holm", "rank"),
    "outcome",
)


class Results:
    """What `run` and `rebuild` return: a study's numbers, and whether all went well."""

    def __init__(self, out: Path, described: Description) -> None:
        self.out, self.name, self.is_smoke = out, described.name, described.is_smoke
        self._described = described

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """The rows of `results.csv`, as dictionaries."""
        return self._described.rows

    @cached_property
    def trial_rows(self) -> list[dict[str, Any]]:
        """Those of `trials.csv`."""
        return self._described.trial_rows

    @cached_property
    def sections(self) -> list[Section]:
        return self._described.sections

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The content of `summary.json`."""
        return self._described.summary

    @cached_property
    def checks(self) -> list[dict[str, Any]]:
        """One record for each of the grid's checks and each row that it covers."""
        return self.summary["checks"]

    @property
    def ok(self) -> bool:
        """Whether all the work has finished. `summary` has the failures."""
        return not (self.summary["failed"] or self.summary["unfinished"])

    def __repr__(self) -> str:
        counts = ", ".join(f"{self.summary[n]} {n}" for n in ("trained", "reused", "failed"))
        return f"<Results of {self.name}: {counts}>"

    def to_pandas(self) -> "pandas.DataFrame":
        """The rows of `results.csv`."""
        import pandas

        return pandas.DataFrame(self.rows, columns=list(COLUMNS))

    @property
    def passed(self) -> bool:
        """Whether every check holds."""
        return all(check["passed"] for check in self.checks)
