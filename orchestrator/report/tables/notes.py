"""What stands under a group's tables: seeds, examples, settings, resources and flags."""

from collections import defaultdict
from collections.abc import Iterator

from orchestrator.report.tables.hardware import hardware_notes
from orchestrator.report.tables.overlap import overlap_notes
from orchestrator.results.groups import ComparisonGroup
from orchestrator.results.ranking import rank
from trainers.tasks.summarisation import COUNTED


def group_notes(group: ComparisonGroup) -> Iterator[str]:
    yield from _seeds(group)
    yield from dict.fromkeys(note for evaluation in group.names for note in evaluation.notes(group))
    for column in group.columns:
        if column != group.headline and not rank(group, column).is_comparable:
            yield f"! The rows face different attacks, so their {column.label} are not comparable."
    yield from overlap_notes(group)
    yield from dict.fromkeys(_training_counts(group))
    yield from hardware_notes(group)
    yield from _flags(group)


def _seeds(group: ComparisonGroup) -> Iterator[str]:
    seeds = dict.fromkeys(str(scores.planned.cell.seed) for scores in group.cells)
    if any(len(row.cells) > 1 for row in group.rows):
        yield f"Numbers are means over the seeds {', '.join(seeds)}."
    elif not group.compares_checkpoints:
        yield (
            f"One seed ({', '.join(seeds)}), so nothing shows how much of a difference is chance, "
            "and intervals cover the examples alone."
        )


def _training_counts(group: ComparisonGroup) -> Iterator[str]:
    for metrics in () if group.is_transfer else (scores.training for scores in group.cells):
        if counts := [f"{n.replace('_', ' ')} {metrics[n]:g}" for n in COUNTED if metrics.get(n)]:
            yield f"Training, of {metrics['examples']:g}: {', '.join(counts)}."


def _flags(group: ComparisonGroup) -> Iterator[str]:
    general: dict[str, None] = {}
    for row in group.rows:
        by_flag: dict[tuple[str, str], list[tuple[int, str]]] = defaultdict(list)
        for seed, flag in group.flags(row):
            if flag.is_about_data:
                general[f"! ({flag.name}) {flag.message}"] = None
            else:
                by_flag[flag.name, flag.source].append((seed, flag.message))
        compared = {flag.name for flag in row.flags}
        for (name, _), raised in by_flag.items():
            seeds = ", ".join(dict.fromkeys(str(seed) for seed, _ in raised))
            first = f"At seed {raised[0][0]}: " if len({text for _, text in raised}) > 1 else ""
            which = f", seed {seeds}" if row.cell.trains and name not in compared else ""
            yield f"! {row.name}{which} ({name}): {first}{raised[0][1]}"
    yield from general
