"""The tables as a document that pdflatex compiles, with booktabs. Copy from it what you need."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby

from orchestrator.common.escaping import printable
from orchestrator.report.tables.table import Section, Table

ROWS_PER_PAGE, COLUMNS_PER_PAGE = 40, 24
PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx}
\begin{document}"""
SYMBOLS = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"{}\textasciigrave{}",
    **{character: f"{{{character}}}" for character in "[]*"},  # after \\ they would be arguments
    "\n": " ",
    "–": "--",
    "’": "'",
    "ß": r"\ss{}",
    "ø": r"\o{}",
}
MATHS = {"±": r"\pm", "−": "-", "‖": r"\|", "→": r"\to", "²": "^2", "′": "'", "×": r"\times"}
MATHS |= dict(
    zip(
        "ΣΔδεζηλστ",
        [
            r"\Sigma",
            r"\Delta",
            r"\delta",
            r"\varepsilon",
            r"\zeta",
            r"\eta",
            r"\lambda",
            r"\sigma",
            r"\tau",
        ],
        strict=True,
    )
)
ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def latex(text: str) -> str:
    """A character that pdflatex has no glyph for is written as its code point."""

    def written(character: str) -> str:
        base, *marks = list(unicodedata.normalize("NFD", character))
        if character in SYMBOLS or character.isascii():
            return SYMBOLS.get(character, character)
        if character in MATHS:
            return f"${MATHS[character]}$"
        if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in ACCENTS:
            return f"\\{ACCENTS[marks[0]]}{{{base}}}"
        return f"{{[}}U+{ord(character):04X}{{]}}"

    escaped = "".join(map(written, unicodedata.normalize("NFC", printable(text))))
    return re.sub(r"(?<!\\)\$\$", "${}$", escaped)


def to_latex(sections: Sequence[Section]) -> str:
    lines = [PREAMBLE]
    for section in sections:
        lines += ["", rf"\section*{{{latex(section.title)}}}", latex(section.verdict)]
        for table in section.tables:
            names = list(range(table.name_columns))
            for left in range(table.name_columns, len(table.header), COLUMNS_PER_PAGE):
                columns = [*names, *range(left, min(left + COLUMNS_PER_PAGE, len(table.header)))]
                for top in range(0, len(table.rows), ROWS_PER_PAGE):
                    rows = range(top, min(top + ROWS_PER_PAGE, len(table.rows)))
                    lines += [
                        "",
                        *_float(f"{section.title}. {table.caption}", table, rows, columns),
                    ]
                    # LaTeX holds only so many tables that are waiting for a place.
                    lines += [r"\clearpage"] if len(rows) > ROWS_PER_PAGE / 2 else []
        lines += ["", *(rf"\noindent{{\small {latex(note)}}}\par" for note in section.notes)]
        lines.append(r"\clearpage")
    return "\n".join([*lines, r"\end{document}", ""])


def _float(caption: str, table: Table, rows: range, columns: list[int]) -> Iterator[str]:
    def line(cells: Iterator[str]) -> str:
        return " & ".join(cells) + r" \\"

    def cell(row: int, column: int) -> str:
        text = latex(table.rows[row][column])
        return rf"\textbf{{{text}}}" if (row, column) in table.bold else text

    yield rf"\begin{{table}}[!htbp]\centering\caption{{{latex(caption)}}}"
    yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    alignment = "".join("l" if column < table.name_columns else "r" for column in columns)
    yield rf"\begin{{tabular}}{{{alignment}}}"
    yield r"\toprule"
    if table.groups:
        spans = [(name, len(list(own))) for name, own in groupby(table.groups[c] for c in columns)]
        yield line(rf"\multicolumn{{{size}}}{{c}}{{{latex(name)}}}" for name, size in spans)
        end = 0
        for name, size in spans:
            end += size
            if name:
                yield rf"\cmidrule(lr){{{end - size + 1}-{end}}}"
    yield line(latex(table.header[column]) for column in columns)
    yield r"\midrule"
    yield from (line(cell(row, column) for column in columns) for row in rows)
    yield r"\bottomrule"
    yield r"\end{tabular}}"
    yield r"\end{table}"
