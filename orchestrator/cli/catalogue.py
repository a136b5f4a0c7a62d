"""What `list` prints."""

import inspect
import json

from pydantic import BaseModel
from rich.console import Console
from rich.padding import Padding
from rich.table import Table as RichTable
from rich.text import Text

from evaluators import Attack
from evaluators.models.summariser import Decoding
from orchestrator.common.escaping import printable
from orchestrator.common.keys import default_settings
from orchestrator.grid.components import Catalogue
from orchestrator.grid.presets import PRESETS
from search_spaces import declared_space
from trainers.settings import BOTH_TASKS, TrainingSettings


def print_catalogue(catalogue: Catalogue, console: Console) -> None:
    for kind, classes in catalogue.classes.items():
        if not classes:
            continue
        console.print(Text(f"{kind.capitalize()}s", style="bold underline"))
        for name, cls in classes.items():
            summary = inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]
            console.print(Text.assemble("\n", (printable(name), "bold"), f"  {printable(summary)}"))
            if kind == "method" and cls.tasks != BOTH_TASKS:
                _print_rows([(f"({' and '.join(cls.tasks)} only)", "")], console)
            _print_settings(cls, console, shared=Attack if kind == "attack" else None)
            if kind == "method" and (space := declared_space(cls.search_space())):
                spans = "; ".join(f"{setting} {span}" for setting, span in space.items())
                _print_rows([("(a search tunes)", spans)], console)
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
