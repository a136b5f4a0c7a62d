"""Whether rows were trained on equal hardware, without which their times do not compare."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from orchestrator.results.groups import ComparisonGroup, GroupRow

# Keys of a cell's provenance. One that a cell lacks counts as no difference.
FACTS = {
    "device": "device",
    "workers": "workers",
    "cpus": "CPUs per worker",
    "gpus": "GPUs per worker",
}


def hardware_differences(rows: Sequence[GroupRow]) -> list[str]:
    """Such as `workers: 1 for finetune, dsrm and 4 for freelb`."""
    stored = [(row.name, s.trained.provenance) for row in rows for s in row.cells if s.trained]
    if len({name for name, _ in stored}) < 2:
        return []
    differences = []
    for key, label in FACTS.items():
        names: dict[str | float, dict[str, None]] = defaultdict(dict)
        for name, provenance in stored:
            if key in provenance:
                names[provenance[key]][name] = None
        if len(names) > 1:
            sides = (f"{_shown(value)} for {', '.join(own)}" for value, own in names.items())
            differences.append(f"{label}: {' and '.join(sides)}")
    return differences


def hardware_notes(group: ComparisonGroup) -> Iterator[str]:
    if not group.is_transfer and (differences := hardware_differences(group.rows)):
        yield (
            "! Training times are not comparable, because the rows had different hardware "
            f"({'; '.join(differences)})."
        )


def _shown(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:g}"
