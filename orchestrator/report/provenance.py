"""What the numbers were made from and with, and the works to cite."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from evaluators.attacks.standard import ProductAttack
from orchestrator.models.local_files import LocalFile
from orchestrator.models.pretrained import Pretrained
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.scores import Scores
from orchestrator.planning.study import Study

LIBRARY = Path(__file__).with_name("formats") / "assets" / "references.bib"
HEADER = "% The works behind this study's methods, attacks and data. Cite your models as well.\n"


def provenance(study: Study, cells: Sequence[Scores]) -> dict[str, dict[str, str]]:
    stored = [scores.trained.provenance for scores in cells if scores.trained]
    trained_with = defaultdict(set)
    for cell in stored:
        for library, version in cell.get("versions", {}).items():
            trained_with[library].add(version)
    devices = Counter(cell.get("device", "unknown") for cell in stored)
    sections = {
        "data": {
            f"{name}, {split}": f"{len(rows):,} rows, hash {rows.digest}"
            for name, dataset in study.datasets.items()
            for split, rows in dataset.splits.items()
        },
        "models": {
            model.source: f"revision {model.revision}"
            if model.revision
            else f"hash {model.identity}"
            for named in study.inputs.of_type(Pretrained)
            for model in filter(None, (named, named.base))
        },
        "files": {
            file.source: f"{'hash' if file.is_folder else 'SHA-256'} {file.identity}"
            for file in study.inputs.of_type(LocalFile)
        }
        | {plugin.path: f"SHA-256 {plugin.digest}" for plugin in study.grid.plugins.values()},
        "hardware": {name: f"trained {count} cell(s)" for name, count in devices.items()},
        "trained with": {
            library: ", ".join(sorted(seen)) for library, seen in trained_with.items()
        },
        "the latest run's driver": study.pins.machine,
    }
    return {heading: facts for heading, facts in sections.items() if facts}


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
    if not all(isinstance(entry.value.instance, ProductAttack) for entry in scoring.attacks):
        yield "textattack"
    if cell.trains and cell.training.lora:
        yield "lora"
