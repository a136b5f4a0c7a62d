"""What the numbers were made from and with."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from orchestrator.models.local_files import LocalFile
from orchestrator.models.pretrained import Pretrained
from orchestrator.planning.scores import Scores
from orchestrator.planning.study import Study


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
