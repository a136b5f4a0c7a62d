"""`report.html`: one file that needs no network."""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from orchestrator.report.description import Description
from orchestrator.report.tables.table import (
    LONG_TEXT,
    Table,
    column_pages,
    heading_spans,
    wrapped_widths,
)

ASSETS = Path(__file__).with_name("assets")
MAX_IMAGE_BYTES = 7_000_000
"""Further figures are linked, not embedded."""
CHARACTERS_PER_LINE = 132
"""What fits in a window of 1280 pixels, in a wide font."""
OUTCOMES = {
    "succeeded": "the attack changed a right prediction to a wrong one, or halved a score",
    "failed": "the model withstood it",
    "skipped": "the model was wrong before any attack",
    "out_of_budget": "the model withstood all the queries that the attack was allowed",
    "timed_out": "the attack ran out of time, so nothing is known",
    "errored": "the attack crashed, so nothing is known",
    "same output": "a perturbation left the model's answer as it was",
    "other output": "a perturbation changed the model's answer",
}
FILES = {
    "results.csv": "Every number, one a row.",
    "statistics.csv": "Intervals, differences and ranks.",
    "trials.csv": "The trials of the searches.",
    "summary.json": "The verdicts, flags and failures, for programs.",
    "tables.md": "All tables in Markdown.",
    "tables.tex": "All tables as one LaTeX document.",
    "references.bib": "BibTeX for the methods, attacks and data that the study used.",
    "grid.yaml": "The grid, with every default.",
}


def to_html(out: Path, study: Description, tables: Sequence[Mapping[str, Table]]) -> str:
    """`tables` are by section, then by file name."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    room = MAX_IMAGE_BYTES

    def image(stem: str) -> str:
        nonlocal room
        content = (out / "figures" / f"{stem}.png").read_bytes()
        room -= len(content)
        embedded = f"data:image/png;base64,{base64.b64encode(content).decode()}"
        return embedded if room > 0 else f"figures/{stem}.png"

    environment = Environment(
        loader=FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["flag"] = lambda note: note.startswith("!")
    seen = {example["outcome"] for example in study.examples}
    examples = json.dumps(study.examples, ensure_ascii=False, separators=(",", ":"))
    return environment.get_template("report.html").render(
        study=study,
        legend=" ".join(f"“{name}”: {text}." for name, text in OUTCOMES.items() if name in seen),
        image=image,
        tables=tables,
        parts=_parts,
        spans=heading_spans,
        files={name: content for name, content in FILES.items() if (out / name).exists()},
        examples=examples.replace("<", "\\u003c"),  # so that no text can end its script element
    )


def _parts(table: Table) -> Iterator[dict[int, dict[str, str | None]]]:
    """For each part of a table, the attributes of its columns' cells."""

    def classes(column: int) -> str:
        texts = [*table.header[column].split(), *(row[column] for row in table.rows)]
        applies = {
            "name": column < table.name_columns,
            "pinned": column == table.name_columns - 1,
            "long": any(len(text) > LONG_TEXT for text in texts),
        }
        return " ".join(name for name, is_so in applies.items() if is_so)

    for columns in column_pages(table, wrapped_widths(table), CHARACTERS_PER_LINE):
        yield {column: {"class": classes(column) or None} for column in columns}
