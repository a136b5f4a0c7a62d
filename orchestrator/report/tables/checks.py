"""The table of the grid's checks."""

from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.report.tables.table import GAP, Section, Table


def checks_section(checks: Sequence[Mapping[str, Any]]) -> list[Section]:
    if not checks:
        return []
    rows = [
        [
            *(check[name] for name in ("dataset", "model", "method")),
            f"{check['column']}/{check['metric'].rpartition('/')[2]}",
            _condition(check),
            GAP if check["value"] is None else f"{check['value']:.3f}",
            "passed" if check["passed"] else "FAILED",
        ]
        for check in checks
    ]
    header = ["dataset", "model", "method", "metric", "condition", "value", "outcome"]
    notes = []
    if any("no_worse_than" in check for check in checks):
        notes.append(
            "A comparison fails if the row is significantly worse on the same examples. A loss "
            "within the 95% interval in brackets may still be real."
        )
    if any(check["value"] is None or _is_untested(check) for check in checks):
        notes.append("A check fails if a result that it needs is missing, or faced another test.")
    failed = sum(not check["passed"] for check in checks)
    verdict = f"{failed} of {len(checks)} checks failed." if failed else "Every check passed."
    return [Section("Checks", [Table("Checks", header, rows, name_columns=5)], notes, verdict)]


def _is_untested(check: Mapping[str, Any]) -> bool:
    return "no_worse_than" in check and "p" not in check


def _condition(check: Mapping[str, Any]) -> str:
    if "no_worse_than" not in check:
        name = "at_least" if "at_least" in check else "at_most"
        return f"{name.replace('_', ' ')} {check[name]:g}"
    test = "" if _is_untested(check) else ": {difference:+.3f} [{low:+.3f}, {high:+.3f}]"
    return f"no worse than {check['no_worse_than']}{test.format(**check)}"
