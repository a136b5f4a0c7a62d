"""What stands under a group's tables: seeds, examples, settings, resources and flags."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from evaluators.attacks.resources import WORDNET
from orchestrator.grid.components import Component
from orchestrator.models.units import UsedResources
from orchestrator.results.groups import ComparisonGroup, GroupRow
from orchestrator.results.ranking import rank
from trainers.tasks.summarisation import COUNTED

# Keys of a cell's provenance. One that a cell lacks counts as no difference.
FACTS = {
    "device": "device",
    "workers": "workers",
    "cpus": "CPUs per worker",
    "gpus": "GPUs per worker",
}
WORD_SOURCES = {"synonyms": "synonyms", "masked_lm": "masked language model"}
"""The resources that propose edits. A tagger or an encoder only filters them."""
MISSPELL = {"typo", "any_typo", "misspelling", "deepwordbug", "textbugger", "charmer"}
"""These have edits of single letters in common, and no shared resource shows it."""


def group_notes(group: ComparisonGroup) -> Iterator[str]:
    yield from _seeds(group)
    yield from dict.fromkeys(note for evaluation in group.names for note in evaluation.notes(group))
    for column in group.columns:
        if column != group.headline and not rank(group, column).is_comparable:
            yield f"! The rows face different attacks, so their {column.label} are not comparable."
    yield from overlap_notes(group)
    yield from _prompt_spreads(group)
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


def _prompt_spreads(group: ComparisonGroup) -> Iterator[str]:
    """For the rows that one entry under `models` was swept into."""
    swept = defaultdict(list)
    for row in group.rows:
        swept[row.cell.model.location, row.cell.method, row.cell.defence is None].append(row)
    for rows in (rows for rows in swept.values() if len({row.cell.model for row in rows}) > 1):
        for column in dict.fromkeys((group.clean, group.headline)):
            if all(samples := [group.sample(row, column) for row in rows]):
                values = np.concatenate([sample.values for sample in samples if sample])
                means = 100 * values.mean(1)
                yield (
                    f"{rows[0].cell.model.name}, {column.label}: its {len(rows)} prompts give "
                    f"{means.min():.1f} to {means.max():.1f}%, a spread of {np.ptp(means):.1f} "
                    f"points. With each row's worst prompt it is {100 * fmean(values.min(0)):.1f}%."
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
        # Several attacks may say the very same of a row.
        for name, raised in dict.fromkeys((n, tuple(own)) for (n, _), own in by_flag.items()):
            seeds = ", ".join(dict.fromkeys(str(seed) for seed, _ in raised))
            first = f"At seed {raised[0][0]}: " if len({text for _, text in raised}) > 1 else ""
            which = f", seed {seeds}" if row.cell.trains and name not in compared else ""
            yield f"! {row.name}{which} ({name}): {first}{raised[0][1]}"
    yield from general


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


def overlap_notes(group: ComparisonGroup) -> Iterator[str]:
    rows: dict[tuple[str, str], list[str]] = defaultdict(list)
    for row in group.rows:
        for edits, tests in _shared_edits(group, row).items():
            rows[edits, " and ".join(tests)].append(row.name)
    for (edits, test), names in rows.items():
        yield (
            f"{' and '.join(names)} trained on the same {edits} as {test}. A gain there may not "
            "carry over to edits from another source."
        )


def _shared_edits(group: ComparisonGroup, row: GroupRow) -> dict[str, list[str]]:
    """What the row's training shares with its tests → those tests' names."""
    planned, scoring = row.cells[0].planned, row.cell.scoring
    trained_on: dict[tuple[str, str], str] = {}
    for tool in planned.training.tools.values() if planned.training else ():
        trained_on |= _sources(tool.component, tool.resources)

    components = {e.display: e.value for e in (*scoring.attacks, *scoring.perturbations)}
    shared: dict[str, list[str]] = defaultdict(list)
    for evaluation in planned.evaluations:
        if evaluation in group.names and evaluation.name in components:
            tested_with = _sources(components[evaluation.name], evaluation.resources)
            if common := [words for source, words in tested_with.items() if source in trained_on]:
                shared[common[0]].append(group.name(evaluation))
    return shared


def _sources(component: Component | None, resources: UsedResources) -> dict[tuple[str, str], str]:
    """Where edits come from: each source's identity → the words for it, the most specific first."""
    sources: dict[tuple[str, str], str] = {}
    if component:
        sources[component.kind, component.name] = "edits"
        if component.name in MISSPELL:
            sources["edit", "letters"] = "kind of typos"
        if WORDNET in component.instance.uses:
            sources["synonyms", WORDNET] = "synonyms"
    for kind, resource in resources:
        if kind in WORD_SOURCES:
            identity = WORDNET if resource.name == WORDNET else resource.identity
            sources[kind, identity] = WORD_SOURCES[kind]
    return sources
