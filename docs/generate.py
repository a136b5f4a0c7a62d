"""A hook of mkdocs, which fills the reference's tables from the code."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pylatexenc.latex2text import LatexNodes2Text

from evaluators.models.architectures import SEE_PADDING, UNSUPPORTED, UNTRAINABLE
from orchestrator.cli.catalogue import listing
from orchestrator.grid.components import Catalogue
from orchestrator.report.provenance import entries


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    for row in (header, ["---"] * len(header), *rows):
        yield "| " + " | ".join(cell.replace("|", "&#124;") for cell in row) + " |"
    yield ""


def settings() -> Iterator[str]:
    for heading, own in listing(Catalogue()):
        yield f"## {heading}\n"
        for name, summary, rows in own:
            yield f"**`{name}`.** {summary}\n" if name else ""
            quoted = [(left if left[0] == "(" else f"`{left}`", right) for left, right in rows]
            yield from table(["Setting and default", "Meaning"], quoted) if rows else ()


def architectures() -> Iterator[str]:
    limits = {
        **{f"It is refused, since it {why}.": kinds for why, kinds in UNSUPPORTED.items()},
        **{f"It cannot be trained, since it {why}.": kinds for why, kinds in UNTRAINABLE.items()},
        "Padding changes its logits, so it is scored in batches of one length.": SEE_PADDING,
    }
    rows = ((", ".join(sorted(kinds)), limit) for limit, kinds in limits.items())
    return table(["Architecture", "Limit"], rows)


def citations() -> Iterator[str]:
    def work(entry: str) -> str:
        fields = dict(re.findall(r"^  (\w+) = \{(.*)\},$", entry, re.MULTILINE))
        parts = (fields.get(n) for n in ("author", "title", "booktitle", "journal", "note", "year"))
        return LatexNodes2Text().latex_to_text(". ".join(filter(None, parts))) + "."

    rows = ((", ".join(f"`{n}`" for n in sorted(names)), work(e)) for e, names in entries().items())
    return table(["Name in a grid", "Work"], rows)


def on_page_markdown(markdown: str, **_: Any) -> str:
    tables = {own.__name__: own for own in (settings, architectures, citations)}
    return re.sub(r"<!-- generated: (\w+) -->", lambda m: "\n".join(tables[m[1]]()), markdown)
