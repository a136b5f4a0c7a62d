"""The `orchestrator` command. Imports are late, so that `--help` is instant."""

import gc
import json
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.endings import (
    CHECK_FAILED,
    SOME_FAILED,
    console,
    exit_status,
    exit_with,
    print_and_exit,
    print_results,
    say,
)

if TYPE_CHECKING:
    from orchestrator.report.results import Results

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
NoRay = Annotated[
    bool, typer.Option("--no-ray", help="Compute in this process, where breakpoint() works.")
]

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A study's output folder.")]
MovedStore = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="Its store, if that has moved or needs a password."),
]
Data = Annotated[str, typer.Argument(metavar="DATA", help="A file, folder, preset or Hub id.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Name = Annotated[str | None, typer.Option(metavar="NAME", help="As in the tables.")]
Address = Annotated[str | None, typer.Option(metavar="RAY", help="Join this Ray cluster.")]
SHOWN_EXAMPLES = 5

app = typer.Typer(
    help="Train, attack and tabulate a grid of NLP defences.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"orchestrator {version('robustness-orchestrator')}")
        raise typer.Exit


@app.callback()
def options(
    _: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    pass


@app.command()
def run(
    grid: GridArgument,
    out: Out = None,
    address: Address = None,
    store: StoreOption = None,
    changes: Changes = None,
    refresh: Refresh = False,
    smoke: Annotated[
        bool, typer.Option("--smoke", help="Only a few steps of everything, in DIR/smoke.")
    ] = False,
    no_ray: NoRay = False,
    restore_weights: Annotated[
        bool, typer.Option("--restore-weights", help="Train cells whose weights were removed.")
    ] = False,
    also_stores: Annotated[
        list[str] | None,
        typer.Option("--also-store", metavar="DIR", help="Take finished work from this store."),
    ] = None,
) -> None:
    """Compute what is missing, and print the tables."""
    with exit_status("Interrupted. What had finished is stored: run the same command to go on."):
        from orchestrator import api

        api.run(
            grid,
            out,
            address=address,
            store=store,
            changes=changes or (),
            refresh=refresh,
            smoke=smoke,
            ray=not no_ray,
            restore_weights=restore_weights,
            also_stores=also_stores or (),
            on_results=print_and_exit,
        )


@app.command()
def attack(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A Hub id, a folder, or file.py:function.")
    ],
    data: Data,
    out: Out = None,
    labels: Annotated[
        str | None, typer.Option(metavar="A,B", help="The class of each of the model's outputs.")
    ] = None,
    examples: Annotated[
        int | None, typer.Option(min=1, help="How many to attack: 50, or 16 if the model writes.")
    ] = None,
    changes: Changes = None,
    ray: Annotated[bool, typer.Option(help="Spread the work with Ray.")] = False,
) -> None:
    """Test one model with no grid file, and write the grid to go on from."""
    with exit_status("Interrupted. What had finished is stored: run the same command to go on."):
        from orchestrator import api
        from orchestrator.attacking import attack_grid, broken_examples, overview
        from orchestrator.cli.printing import print_broken
        from orchestrator.planning.record import recorded_study
        from orchestrator.report.scoring import StudyResults

        def finish(results: "Results") -> None:
            scored = (
                results
                if isinstance(results, StudyResults)
                else StudyResults(recorded_study(results.out))
            )
            print_results(results, overview(scored))
            print_broken(broken_examples(scored)[:SHOWN_EXAMPLES], console())
            say(f"To go on, copy {results.out / 'grid.yaml'}, edit it, and `run` it.")
            exit_with(results)

        classes = [label.strip() for label in labels.split(",")] if labels else None
        grid = attack_grid(model, data, classes, examples, changes or ())
        api.run(grid, out, ray=ray, on_results=finish)


@app.command()
def plan(
    grid: GridArgument,
    out: Out = None,
    store: StoreOption = None,
    changes: Changes = None,
    refresh: Refresh = False,
    as_json: Json = False,
) -> None:
    """Check everything, show what was read, and list the cells done and missing."""
    with exit_status():
        from orchestrator import api
        from orchestrator.cli.printing import print_plan

        described = api.plan(grid, out, store=store, changes=changes or (), refresh=refresh)
    if as_json:
        print(json.dumps(described, indent=2))
    else:
        print_plan(described, console())


@app.command()
def status(out: Folder, store: MovedStore = None, as_json: Json = False) -> None:
    """Show what is done, running and failed, in a running or a dead study."""
    with exit_status():
        from orchestrator import api
        from orchestrator.cli.printing import print_status

        described = api.status(out, store=store)
    if as_json:
        print(json.dumps(described, indent=2))
    else:
        print_status(described, console())


@app.command()
def report(out: Folder, store: MovedStore = None) -> None:
    """Rebuild the tables, figures and MLflow from whatever has finished."""
    with exit_status():
        from orchestrator import api

        results = api.rebuild(out, store=store)
    print_results(results)


@app.command()
def export(
    out: Folder,
    to: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="[default: DIR/export/<cell>]")
    ] = None,
    store: MovedStore = None,
    dataset: Name = None,
    model: Name = None,
    method: Name = None,
    seed: int | None = None,
    cell: Annotated[str | None, typer.Option(metavar="KEY", help="As in results.csv.")] = None,
) -> None:
    """Write the best cell, or the best that matches, as a Hugging Face folder."""
    with exit_status():
        from orchestrator import api

        wanted = {"dataset": dataset, "model": model, "method": method, "cell": cell}
        print(api.export(out, to, store=store, seed=seed, quiet=False, **wanted))


@app.command()
def prune(
    out: Folder,
    yes: Annotated[bool, typer.Option("--yes", help="Do it, and not only say it.")] = False,
    store: MovedStore = None,
    finished: Annotated[
        bool, typer.Option("--finished", help="Also the weights of the grid's own cells.")
    ] = False,
    unclaimed: Annotated[
        bool, typer.Option("--unclaimed", help="Also those that no study is known to use.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Free the weights that nothing needs. All scores stay."""
    with exit_status("Interrupted. No score is lost: run the same command to go on."):
        from orchestrator import api
        from orchestrator.cli.printing import print_pruned

        pruned = api.prune(out, yes=yes, store=store, finished=finished, unclaimed=unclaimed)
    if as_json:
        print(json.dumps(pruned, indent=2))
    else:
        print_pruned(pruned, console())


@app.command()
def bundle(
    out: Folder,
    to: Annotated[Path, typer.Option(metavar="FILE.zip")],
    weights: Annotated[bool, typer.Option("--weights", help="Add the cells' weights.")] = False,
    store: MovedStore = None,
) -> None:
    """Write one file that names no folder, from which a reviewer can make every table again."""
    with exit_status():
        from orchestrator import api

        file = api.bundle(out, to, weights=weights, store=store)
    say(f"Wrote {file} ({file.stat().st_size / 1e6:,.1f} MB). It holds the data's texts.")


@app.command()
def verify(
    file: Annotated[Path, typer.Argument(metavar="FILE.zip", help="A bundle.")],
    to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the study and its new report here.")
    ] = None,
    run_plugins: Annotated[
        bool, typer.Option("--run-plugins", help="Let the bundle's own code run.")
    ] = False,
) -> None:
    """Make a bundle's tables again, and ask its weights about the stored texts."""
    with exit_status():
        from orchestrator import api
        from orchestrator.cli.printing import described_verification

        found = api.verify(file, to, run_plugins=run_plugins)
    say(described_verification(found))
    raise typer.Exit(CHECK_FAILED if found["differences"] else 0)


@app.command()
def sample(
    out: Folder,
    to: Annotated[Path, typer.Option(metavar="FILE.csv")],
    size: Annotated[int, typer.Option(min=1, help="How many texts at most.")] = 150,
    seed: int = 0,
    store: MovedStore = None,
) -> None:
    """Write texts that fooled a model, mixed with originals, for people to label blind."""
    with exit_status():
        from orchestrator import api

        count = api.sample(out, to, size=size, seed=seed, store=store)
    say(f"Wrote {count} texts. When `label` is filled in: orchestrator ratings {out} {to}")


@app.command()
def ratings(
    out: Folder,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="One for each person.")],
    as_json: Json = False,
) -> None:
    """Read people's labels of a sample, and show how many texts kept their meaning."""
    with exit_status():
        from orchestrator import api
        from orchestrator.cli.printing import print_ratings

        rows = api.ratings(out, *files)
    if as_json:
        print(json.dumps(rows, indent=2))
    else:
        print_ratings(rows, console())


@app.command()
def init(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="FILE")] = Path("grid.yaml"),
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A key of the dataset, as in text=body."),
    ] = None,
) -> None:
    """Write a commented starter grid for a dataset."""
    with exit_status():
        from orchestrator.cli.starter import write_starter
        from orchestrator.grid.document import Document

        dataset = write_starter(data, out, Document({}, changes or ()).data)
    for note in dataset.notes:
        say(note)
    say(f"Wrote {out}. Next: orchestrator plan {out}")


@app.command()
def schema() -> None:
    """Print the grid's JSON Schema, for editors."""
    from orchestrator.grid.components import Catalogue
    from orchestrator.grid.json_schema import grid_schema

    print(json.dumps(grid_schema(Catalogue()), ensure_ascii=False, separators=(",", ":")))


@app.command()
def fetch(grid: GridArgument, out: Out = None, changes: Changes = None) -> None:
    """Download all that a grid needs, for nodes without a network."""
    with exit_status():
        from orchestrator import api

        api.fetch(grid, out, changes=changes or ())
    say("All that the grid needs is on this machine.")


@app.command()
def doctor(
    grid: Annotated[
        Path | None, typer.Argument(metavar="[GRID]", help="Also try what this grid needs.")
    ] = None,
    out: Out = None,
    address: Address = None,
    store: StoreOption = None,
    changes: Changes = None,
) -> None:
    """Try this machine or cluster, and print what a bug report needs."""
    with exit_status():
        from orchestrator import api
        from orchestrator.cli.printing import print_finding

        found = api.doctor(
            grid, out, address=address, store=store, changes=changes or (), on_finding=print_finding
        )
    raise typer.Exit(0 if all(finding.ok for finding in found) else SOME_FAILED)


@app.command("list")
def list_components(
    grid: Annotated[
        Path | None, typer.Argument(metavar="[GRID]", help="Include this grid's plug-ins.")
    ] = None,
) -> None:
    """Show the methods, attacks, perturbations, bounds and presets, with their settings."""
    with exit_status():
        from orchestrator.cli.catalogue import print_catalogue
        from orchestrator.grid.components import Catalogue
        from orchestrator.grid.document import Document
        from orchestrator.grid.expansion import Grid

        print_catalogue(Grid(Document(grid)).catalogue if grid else Catalogue(), console())


@app.command()
def ui(
    out: Folder,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="[default: 5000 if free]")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
) -> None:
    """Open the study's runs in MLflow's UI."""
    with exit_status():
        from orchestrator.tracking.ui import open_ui

        open_ui(out.resolve(), port, browser, typer.echo)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it ends as on Ctrl-C
    gc.set_threshold(100_000)  # imports, cells and records are millions of objects, and no garbage
    try:
        app(prog_name="orchestrator")
    finally:
        gc.freeze()  # collecting torch's objects at exit would take a noticeable time
