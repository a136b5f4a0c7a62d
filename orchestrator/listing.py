"""What `orchestrator list` and `orchestrator plan` print."""

import inspect
import json
from collections import Counter
from typing import Any

from pydantic import BaseModel
from rich.console import Console
from rich.padding import Padding
from rich.table import Table as RichTable
from rich.text import Text

from evaluators import Attack
from orchestrator.components import Catalogue
from orchestrator.data.presets import PRESETS
from orchestrator.keys import default_settings
from orchestrator.report.escaping import printable
from orchestrator.report.names import spelt
from orchestrator.report.rendering import print_table
from orchestrator.report.tables import Table
from trainers.settings import BOTH_TASKS, Decoding, TrainingSettings

STATUSES = {"done": "done", "trained": "to evaluate", "missing": "to train"}


def print_catalogue(catalogue: Catalogue, console: Console) -> None:
    for kind, classes in catalogue.classes.items():
        console.print(Text(f"{kind.capitalize()}s", style="bold underline"))
        for name, cls in classes.items():
            summary = inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]
            console.print(Text.assemble("\n", (printable(name), "bold"), f"  {printable(summary)}"))
            if kind == "method" and cls.tasks != BOTH_TASKS:
                _print_rows([(f"({' and '.join(cls.tasks)} only)", "")], console)
            _print_settings(cls, console, shared=Attack if kind == "attack" else None)
        console.print()
    console.print(Text("Settings of every attack", style="bold underline"))
    _print_settings(Attack, console)
    console.print(Text("\nTraining", style="bold underline"))
    _print_settings(TrainingSettings, console)
    console.print(Text("\nDecoding", style="bold underline"))
    _print_settings(Decoding, console)
    console.print(Text("\nDataset presets", style="bold underline"))
    _print_rows([(name, preset.description) for name, preset in PRESETS.items()], console)


def _print_settings(
    model: type[BaseModel], console: Console, shared: type[BaseModel] | None = None
) -> None:
    defaults = {name: json.dumps(value) for name, value in default_settings(model).items()}
    inherited = shared.model_fields if shared else {}
    rows = [
        (
            f"{field.alias or name}: {defaults.get(field.alias or name, '(required)')}",
            field.description or "",
        )
        for name, field in model.model_fields.items()
        if name not in inherited or inherited[name].default != field.default
    ]
    _print_rows(rows, console)


def _print_rows(rows: list[tuple[str, str]], console: Console) -> None:
    grid = RichTable.grid(padding=(0, 2))
    grid.add_column(min_width=28, no_wrap=True)
    for setting, description in rows:
        grid.add_row(Text(printable(setting)), Text(printable(description), style="dim"))
    if rows:
        console.print(Padding.indent(grid, 2))


def print_plan(plan: dict[str, Any], console: Console) -> None:
    def say(line: str) -> None:
        console.print(Text(printable(line)), soft_wrap=True)

    for name, dataset in plan["datasets"].items():
        say(f"{name}: " + ", ".join(f"{n:,} {split}" for split, n in dataset["rows"].items()))
        if dataset["labels"]:
            say(
                "  labels: "
                + ", ".join(f"{label} ({n:,})" for label, n in dataset["labels"].items())
            )
    for note in plan["notes"]:
        say(note)

    # Settings that all cells share would only widen the table.
    spellings = [spelt(cell["settings"]) for cell in plan["cells"]]
    shared = set(spellings[0]).intersection(*spellings)
    groups: dict[tuple[str, ...], dict[str, list[str]]] = {}
    for cell, settings in zip(plan["cells"], spellings, strict=True):
        own = [s.removeprefix("training.") for s in settings if s not in shared]
        row = (cell["dataset"], cell["model"], " ".join([cell["method"], *own]))
        groups.setdefault(row, {}).setdefault(cell["status"], []).append(str(cell["seed"]))
    rows = [
        [*row, *(", ".join(seeds.get(status, ())) for status in STATUSES)]
        for row, seeds in groups.items()
    ]
    print_table(
        Table("Seeds", ["dataset", "model", "method", *STATUSES.values()], rows, 3), console
    )
    counts = Counter(cell["status"] for cell in plan["cells"])
    totals = ", ".join(f"{counts[status]} {words}" for status, words in STATUSES.items())
    say(f"\n{len(plan['cells'])} cell(s) in {plan['out']}: {totals}.")
    if plan["downloads"]:
        say(f"To be downloaded before training: {'; '.join(plan['downloads'])}.")
