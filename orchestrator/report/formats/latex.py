"""The tables in LaTeX, each on its own and all as one document. They need booktabs and graphicx."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from pylatexenc.latexencode import (
    RULE_CALLABLE,
    UnicodeToLatexConversionRule,
    UnicodeToLatexEncoder,
)

from orchestrator.common.escaping import printable
from orchestrator.report.tables.table import (
    COLUMN_GAP,
    LONG_TEXT,
    Section,
    Table,
    column_pages,
    heading_spans,
    wrapped_widths,
)

LINES_PER_PAGE = 36
CHARACTERS_PER_LINE = 92
"""In small type these fill the 14 cm of a one-column conference paper."""
PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx}
\begin{document}"""
AS_TEXT = {character: f"{{{character}}}" for character in "[]*"}  # after \\ they would be arguments
AS_TEXT |= {"|": r"\textbar{}", '"': r"\texttt{\char34}", "`": r"{}\textasciigrave{}", "\n": " "}
WITHOUT_GLYPH = re.compile(r"[^ -ſΑ-ω–—‖‘’“”†‡•…′€→−≤≥]|[«»ÐðÞþĄąĐđĘęĮįŉŊŋŲų]")
"""These need other packages or font encodings than a plain paper has."""


def _code_point(character: str) -> str:
    return f"{{[}}U+{ord(character):04X}{{]}}"


def _written_by_us(text: str, position: int) -> tuple[int, str] | None:
    character = text[position]
    if character in AS_TEXT:
        return 1, AS_TEXT[character]
    return (1, _code_point(character)) if WITHOUT_GLYPH.match(character) else None


ENCODER = UnicodeToLatexEncoder(
    conversion_rules=[UnicodeToLatexConversionRule(RULE_CALLABLE, _written_by_us), "defaults"],
    unknown_char_policy=_code_point,
    unknown_char_warning=False,
)


@lru_cache(maxsize=2**12)
def latex(text: str) -> str:
    """A character that pdflatex has no glyph for is written as its code point."""
    return ENCODER.unicode_to_latex(printable(text))


def to_latex(sections: Sequence[Section]) -> str:
    lines = [PREAMBLE]
    for section in sections:
        lines += ["", rf"\section*{{{latex(section.title)}}}", latex(section.verdict)]
        for table in section.tables:
            for part in _floats(section.title, table, "table", "!htbp"):
                # LaTeX holds only so many tables that are waiting for a place.
                lines += ["", *part, *([r"\clearpage"] if len(part) > LINES_PER_PAGE else [])]
        lines += ["", *(rf"\noindent{{\small {latex(note)}}}\par" for note in section.notes)]
        lines.append(r"\clearpage")
    return "\n".join([*lines, r"\end{document}", ""])


def table_to_latex(title: str, table: Table, stem: str) -> str:
    """For `\\input`. The label is `tab:` and the stem; further parts add `:2`, `:3`."""
    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    for part in _floats(title, table, "table*", "tp", f"tab:{stem}"):
        lines += part
    return "\n".join([*lines, ""])


def _floats(
    title: str, table: Table, kind: str, place: str, label: str = ""
) -> Iterator[list[str]]:
    """A table that is too wide is split, since shrinking it would leave nothing legible."""
    widths = wrapped_widths(table)
    tallest = max((len(_wrapped(cell, LONG_TEXT)) for row in table.rows for cell in row), default=1)
    step, count = max(1, LINES_PER_PAGE // tallest), len(table.rows)
    blocks = [
        list(_tabular(table, range(top, min(top + step, count)), columns, widths))
        for columns in column_pages(table, widths, CHARACTERS_PER_LINE)
        for top in range(0, count, step)
    ]
    floats: list[list[str]] = [[]]
    for block in blocks:  # short parts share a float, and so a number
        if floats[-1] and tallest * (len(floats[-1]) + len(block)) > 1.5 * LINES_PER_PAGE:
            floats.append([])
        floats[-1] += block
    for number, body in enumerate(floats, 1):
        caption = f"{title}. {table.caption}" + (" (continued)" if number > 1 else "")
        mark = rf"\label{{{label}{f':{number}' if number > 1 else ''}}}" if label else ""
        notes = latex(" ".join(table.notes)) if number == len(floats) else ""
        yield [
            rf"\begin{{{kind}}}[{place}]\centering",
            rf"\caption{{{latex(caption)}}}{mark}",
            r"\small\setlength{\tabcolsep}{4pt}",
            *body,
            *([rf"\parbox{{\linewidth}}{{\footnotesize {notes}}}"] if notes else []),
            rf"\end{{{kind}}}",
        ]


def _tabular(table: Table, rows: range, columns: list[int], widths: list[int]) -> Iterator[str]:
    def line(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    def side(column: int) -> str:
        is_text = column < table.name_columns or widths[column] >= LONG_TEXT + COLUMN_GAP
        return "l" if is_text else "r"

    def cell(row: int, column: int) -> str:
        text = _stacked(table.rows[row][column], LONG_TEXT, "l", "t")
        return rf"\textbf{{{text}}}" if (row, column) in table.bold else text

    yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    yield rf"\begin{{tabular}}{{{''.join(map(side, columns))}}}"
    yield r"\toprule"
    headings, rules, end = [], [], 0
    for name, size in heading_spans(table, columns):
        room = sum(widths[column] for column in columns[end : end + size]) - COLUMN_GAP
        headings.append(rf"\multicolumn{{{size}}}{{c}}{{{_stacked(name, room, 'c', 'b')}}}")
        rules += [rf"\cmidrule(lr){{{end + 1}-{end + size}}}"] if name else []
        end += size
    if headings:
        yield line(headings) + " " + "".join(rules)
    yield line(_stacked(table.header[c], widths[c] - COLUMN_GAP, side(c), "b") for c in columns)
    yield r"\midrule"
    yield from (line(cell(row, column) for column in columns) for row in rows)
    yield r"\bottomrule"
    yield r"\end{tabular}}\par\medskip"


def _stacked(text: str, width: int, side: str, anchor: str) -> str:
    """The text in lines of this many characters."""
    if len(lines := _wrapped(text, width)) == 1:
        return latex(text)
    body = r" \\ ".join(map(latex, lines))
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{body}\end{{tabular}}"


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, max(width, 1)) if len(text) > width and text.strip() else [text]
