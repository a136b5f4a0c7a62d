"""The note that a row was trained on the very edits that it is tested with."""

from collections import defaultdict
from collections.abc import Iterator

from evaluators.attacks.resources import WORDNET
from orchestrator.grid.components import Component
from orchestrator.models.units import UsedResources
from orchestrator.results.groups import ComparisonGroup, GroupRow

WORD_SOURCES = {"synonyms": "synonyms", "masked_lm": "masked language model"}
"""The resources that propose edits. A tagger or an encoder only filters them."""
MISSPELL = {"typo", "misspelling", "deepwordbug", "textbugger", "charmer"}
"""These have edits of single letters in common, and no shared resource shows it."""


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
