"""What `list` prints."""

import inspect
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel
from rich.console import Console
from rich.padding import Padding
from rich.table import Table as RichTable
from rich.text import Text

from evaluators import Attack
from evaluators.models.summariser import Decoding
from orchestrator.common.escaping import printable
from orchestrator.common.keys import default_settings
from orchestrator.grid import schema
from orchestrator.grid.components import Catalogue
from orchestrator.grid.presets import PRESETS
from orchestrator.sources import SOURCES
from orchestrator.sources.base import ThresholdSettings
from search_spaces import declared_space
from trainers import Lora
from trainers.settings import BOTH_TASKS, TrainingSettings

SECTIONS: dict[str, type[BaseModel]] = {
    "The grid": schema.GridFile,
    "A dataset": schema.DatasetEntry,
    "A Hugging Face model": schema.ModelEntry,
    "A prompted model": SOURCES["prompt"],
    "An endpoint": SOURCES["endpoint"],
    "A function": SOURCES["function"],
    "A threshold": ThresholdSettings,
    "Training": TrainingSettings,
    "LoRA": Lora,
    "Evaluation": schema.EvaluationSettings,
    "Decoding": Decoding,
    "Certified accuracy": schema.Certification,
    "Settings of every attack": Attack,
    "A search": schema.SearchSettings,
    "The verdict": schema.VerdictSettings,
    "A check": schema.Check,
    "Resources": schema.ResourceSettings,
}


class Entry(NamedTuple):
    name: str
    summary: str
    rows: list[tuple[str, str]]


def listing(catalogue: Catalogue) -> Iterator[tuple[str, list[Entry]]]:
    """Under each heading, the entries. The manual's page of settings is made of this too."""
    for kind, classes in catalogue.classes.items():
        if classes:
            yield f"{kind.capitalize()}s", [_entry(kind, *item) for item in classes.items()]
    for heading, model in SECTIONS.items():
        yield heading, [Entry("", "", _settings(model))]
    yield (
        "Dataset presets",
        [
            Entry(
                "",
                "",
                [
                    (n, f"{own.description}; {own.hub_id or 'the demo extra'}")
                    for n, own in PRESETS.items()
                ],
            )
        ],
    )


def print_catalogue(catalogue: Catalogue, console: Console) -> None:
    for heading, entries in listing(catalogue):
        console.print(Text(heading, style="bold underline"))
        for name, summary, rows in entries:
            if name:
                console.print(
                    Text.assemble("\n", (printable(name), "bold"), f"  {printable(summary)}")
                )
            _print_rows(rows, console)
        console.print()


def _entry(kind: str, name: str, cls: Any) -> Entry:
    rows = _settings(cls, shared=Attack if kind == "attack" else None)
    if kind == "method" and cls.tasks != BOTH_TASKS:
        rows.insert(0, (f"({' and '.join(cls.tasks)} only)", ""))
    if kind == "method" and (space := declared_space(cls.search_space())):
        rows.append(("(a search tunes)", "; ".join(f"{n} {span}" for n, span in space.items())))
    return Entry(name, inspect.cleandoc(cls.__doc__ or "").partition("\n")[0], rows)


def _settings(
    model: type[BaseModel], shared: type[BaseModel] | None = None
) -> list[tuple[str, str]]:
    defaults = {name: json.dumps(value) for name, value in default_settings(model).items()}
    defaults |= {n: "{}" for n, f in model.model_fields.items() if isinstance(f.default, BaseModel)}
    inherited = shared.model_fields if shared else {}
    return [
        (
            f"{field.alias or name}: {defaults.get(field.alias or name, '(required)')}",
            field.description or "",
        )
        for name, field in model.model_fields.items()
        if name not in inherited or inherited[name].default != field.default
    ]


def _print_rows(rows: list[tuple[str, str]], console: Console) -> None:
    grid = RichTable.grid(padding=(0, 2))
    grid.add_column(min_width=28, max_width=40, overflow="fold")
    for setting, description in rows:
        grid.add_row(Text(printable(setting)), Text(printable(description), style="dim"))
    if rows:
        console.print(Padding.indent(grid, 2))
