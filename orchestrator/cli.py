"""The `orchestrator` command. Imports are late, so that `--help` is instant."""

import gc
import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.errors import InputError
from orchestrator.report.escaping import printable

if TYPE_CHECKING:
    from rich.console import Console

SOME_FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

app = typer.Typer(
    help="Train, attack and tabulate a grid of NLP defences.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

GridArgument = Annotated[Path, typer.Argument(metavar="GRID", help="The grid's YAML file.")]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Output folder.  [default: runs/<name>]")
]
StoreOption = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="A store that studies share.  [default: DIR/store]"),
]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change the grid, as in training.epochs=1."),
]
Refresh = Annotated[
    bool,
    typer.Option("--refresh", help="Look up the Hub's latest revisions, and the precision, anew."),
]


@app.command()
def run(
    grid: GridArgument,
    out: Out = None,
    address: Annotated[
        str | None, typer.Option(metavar="RAY", help="Join this Ray cluster.")
    ] = None,
    store: StoreOption = None,
    changes: Changes = None,
    refresh: Refresh = False,
) -> None:
    """Compute what is missing, and print the tables."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _exit_status("Interrupted. What had finished is stored: run the same command to go on."):
        from orchestrator import api
        from orchestrator.report.rendering import print_sections

        results = api.run(
            grid, out, address=address, store=store, changes=changes or (), refresh=refresh
        )
    print_sections(results.sections, _console())
    summary = results.summary
    for failure in summary["failures"]:
        _say("\nFailed: {name} ({unit}): {cause}\n  Log: {log}".format(**failure))
    counts = ", ".join(f"{summary[name]} {name}" for name in ("trained", "reused", "failed"))
    _say(f"\nCells: {counts}. Results are in {results.out}")
    if not results.ok:
        raise typer.Exit(SOME_FAILED)


@app.command()
def plan(
    grid: GridArgument,
    out: Out = None,
    store: StoreOption = None,
    changes: Changes = None,
    refresh: Refresh = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Check everything, and list the cells done and missing."""
    with _exit_status():
        from orchestrator import api
        from orchestrator.listing import print_plan

        described = api.plan(grid, out, store=store, changes=changes or (), refresh=refresh)
    if as_json:
        print(json.dumps(described, indent=2))
    else:
        print_plan(described, _console())


@app.command()
def fetch(grid: GridArgument, out: Out = None, changes: Changes = None) -> None:
    """Download all that a grid needs, for nodes without a network."""
    with _exit_status():
        from orchestrator import api

        api.fetch(grid, out, changes=changes or ())
    _say("All that the grid needs is on this machine.")


@app.command("list")
def list_components(
    grid: Annotated[
        Path | None, typer.Argument(metavar="[GRID]", help="Include this grid's plug-ins.")
    ] = None,
) -> None:
    """Show the methods, attacks and presets, with their settings."""
    with _exit_status():
        from orchestrator.components import Catalogue
        from orchestrator.grid.document import Document
        from orchestrator.grid.expansion import Grid
        from orchestrator.listing import print_catalogue

        print_catalogue(Grid(Document(grid)).catalogue if grid else Catalogue(), _console())


@app.command()
def ui(
    out: Annotated[Path, typer.Argument(metavar="DIR", help="A study's output folder.")],
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="[default: 5000 if free]")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
) -> None:
    """Open the study's runs in MLflow's UI."""
    with _exit_status():
        from orchestrator.tracking.ui import open_ui

        open_ui(out.resolve(), port, browser, typer.echo)


def main() -> None:
    try:
        app(prog_name="orchestrator")
    finally:
        gc.freeze()  # collecting torch's objects at exit would take a noticeable time


@contextmanager
def _exit_status(when_interrupted: str = "") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        _say(str(error))
        raise typer.Exit(BAD_INPUT) from None
    except KeyboardInterrupt:
        _say(when_interrupted)
        raise typer.Exit(INTERRUPTED) from None


def _say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def _console() -> "Console":
    from rich.console import Console

    return Console(highlight=False)
