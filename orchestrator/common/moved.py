"""Keeps the old names of moved modules working, for programs and plug-ins that import them."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "adapters": "models.adapters",
    "components": "grid.components",
    "errors": "common.errors",
    "escaping": "common.escaping",
    "execution.board": "execution.scheduler",
    "execution.evaluator": "execution.actor",
    "execution.janitor": "execution.cleanup",
    "execution.loading": "models.loading",
    "execution.relay": "execution.tune_callback",
    "execution.shipping": "models.shipping",
    "execution.workbench": "evaluations.context",
    "files": "common.files",
    "folder": "store.output_folder",
    "hub": "models.pretrained",
    "keys": "common.keys",
    "listing": "cli.listing",
    "machine": "common.machine",
    "pins": "common.pins",
    "planning.backlog": "planning.pending",
    "printing": "cli.printing",
    "progress": "common.progress",
    "redaction": "common.redaction",
    "report.blocks": "results.groups",
    "report.browser": "report.formats.examples",
    "report.charts": "report.figures.charts",
    "report.comparisons": "report.tables.comparisons",
    "report.drawing": "report.figures.drawing",
    "report.latex": "report.formats.latex",
    "report.layouts": "report.tables.overview",
    "report.notes": "report.tables.notes",
    "report.page": "report.formats.page",
    "report.ranking": "results.ranking",
    "report.rendering": "report.formats.text",
    "report.searches": "report.tables.searches",
    "report.sections": "report.tables.sections",
    "report.statistics": "results.statistics",
    "report.sweep_charts": "report.figures.sweep_charts",
    "report.sweeps": "report.tables.sweeps",
    "report.verdict": "report.tables.verdict",
    "starter": "cli.starter",
    "text_files": "common.text_files",
    "units": "models.units",
}
"""From a module's name in an earlier release to its name now, both within `orchestrator`."""


class Forwarder(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        package, _dot, inner = name.partition(".")
        return ModuleSpec(name, self) if package == "orchestrator" and inner in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        moved_to = MOVED[module.__name__.removeprefix("orchestrator.")]
        sys.modules[module.__name__] = importlib.import_module(f"orchestrator.{moved_to}")
