"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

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
