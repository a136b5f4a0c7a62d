"""How a command ends: its results, its last words and its exit status."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from orchestrator.common.errors import InputError, StorageError
from orchestrator.common.escaping import printable, without_secrets

if TYPE_CHECKING:
    from rich.console import Console

    from orchestrator.report.results import Results
    from orchestrator.report.tables.table import Section

SOME_FAILED, BAD_INPUT, CHECK_FAILED, INTERRUPTED = 1, 2, 3, 130


@contextmanager
def exit_status(when_interrupted: str = "") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        say(str(error))
        raise typer.Exit(BAD_INPUT) from None
    except StorageError as error:
        say(str(error))
        raise typer.Exit(SOME_FAILED) from None
    except KeyboardInterrupt:
        say(when_interrupted)
        raise typer.Exit(INTERRUPTED) from None


def print_and_exit(results: "Results") -> None:
    print_results(results)
    exit_with(results)


def exit_with(results: "Results") -> None:
    status = SOME_FAILED if not results.ok else 0 if results.passed else CHECK_FAILED
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        # After a lost node, leaving the cluster can abort in native code, and a finished study
        # would then look failed.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    raise typer.Exit(status)


def print_results(results: "Results", sections: "list[Section] | None" = None) -> None:
    from orchestrator.cli.printing import described_failure
    from orchestrator.report.formats.text import print_sections

    print_sections(sections or results.sections, console())
    summary = results.summary
    for failure in summary["failures"]:
        say(described_failure(failure))
    names = ["trained", "reused", "failed", *(["unfinished"] if summary["unfinished"] else [])]
    counts = ", ".join(f"{summary[name]} {name}" for name in names)
    say(f"\nCells: {counts}. Results are in {results.out}")
    if results.is_smoke:
        say("That was a smoke run, so its numbers mean nothing. `plan` now estimates the real one.")


def say(message: str) -> None:
    print(printable(without_secrets(message)), file=sys.stderr)


def console() -> "Console":
    from rich.console import Console

    return Console(highlight=False)
