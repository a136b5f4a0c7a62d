"""`references.bib`: the works behind what a study used."""

import re
from collections.abc import Iterator
from pathlib import Path

from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.study import Study

LIBRARY = Path(__file__).with_name("assets") / "references.bib"
HEADER = "% The works behind this study's methods, attacks and data. Cite your models as well.\n"


def to_bibtex(study: Study) -> str:
    """The library's entries whose `keywords` name something that the study used."""
    used = {name for planned in study.cells for name in _names(planned)}
    return "\n".join([HEADER, *(entry for entry, names in entries().items() if names & used)])


def entries() -> dict[str, set[str]]:
    """Each entry of the library, with the names in a grid that it stands for."""
    pattern = r"^@.*?keywords = \{(.*?)\}.*?^\}\n"
    matches = re.finditer(pattern, LIBRARY.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    return {match[0]: set(match[1].split(", ")) for match in matches}


def _names(planned: PlannedCell) -> Iterator[str | None]:
    cell, scoring = planned.cell, planned.cell.scoring
    named = [cell.method, *scoring.attacks, *scoring.perturbations, *scoring.bounds]
    components = [*(entry.value for entry in named), cell.defence]
    yield from (component.name for component in components if component and not component.plugin)
    yield from (entry.value.name for entry in (cell.dataset, *scoring.transfers))
    evaluations = planned.evaluations
    tools = planned.training.tools if planned.training else {}
    yield from (tool.name for tool in tools.values())
    used = [e.resources for e in evaluations] + [tool.resources for tool in tools.values()]
    yield from (resource.name for resources in used for _, resource in resources)
    if any(evaluation.runs_attacks for evaluation in evaluations):
        yield "textattack"
    if cell.trains and cell.training.lora:
        yield "lora"
