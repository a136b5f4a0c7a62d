"""The table of the grid's checks."""

from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.report.tables.table import GAP, Section, Table

REASONS = {
    "missing": "a result that it needs is missing, or faced another test.",
    "too_little_data": "raise `evaluation.examples`, add seeds, or widen the check's `margin`.",
    "both_at_zero": "the attack leaves nothing of either row. Allow it fewer edits.",
}


def checks_section(checks: Sequence[Mapping[str, Any]]) -> list[Section]:
    if not checks:
        return []
    rows = [
        [
            *(check[name] for name in ("dataset", "model", "method")),
            f"{check['column']}/{check['metric'].rpartition('/')[2]}",
            _condition(check),
            GAP if check["value"] is None else f"{check['value']:.3f}",
            "passed" if check["passed"] else f"FAILED ({', '.join(check['reasons'])})",
        ]
        for check in checks
    ]
    header = ["dataset", "model", "method", "metric", "condition", "value", "outcome"]
    notes = []
    if any("no_worse_than" in check for check in checks):
        notes.append(
            "A comparison passes only if the 95% interval in brackets excludes a loss beyond the "
            "margin."
        )
    reasons = dict.fromkeys(reason for check in checks for reason in check["reasons"])
    notes += [f"{reason}: {REASONS[reason]}" for reason in reasons if reason in REASONS]
    if reasons.keys() - REASONS.keys() - {"beyond_limit", "worse"}:
        notes.append("No check passes on a row whose flags make its number meaningless.")
    failed = sum(not check["passed"] for check in checks)
    verdict = f"{failed} of {len(checks)} checks failed." if failed else "Every check passed."
    return [Section("Checks", [Table("Checks", header, rows, name_columns=5)], notes, verdict)]


def _is_untested(check: Mapping[str, Any]) -> bool:
    return "no_worse_than" in check and "p" not in check


def _condition(check: Mapping[str, Any]) -> str:
    if "no_worse_than" not in check:
        name = "at_least" if "at_least" in check else "at_most"
        return f"{name.replace('_', ' ')} {check[name]:g}"
    test = (
        "" if _is_untested(check) else " by {margin:g}: {difference:+.3f} [{low:+.3f}, {high:+.3f}]"
    )
    return f"no worse than {check['no_worse_than']}{test.format(**check)}"
