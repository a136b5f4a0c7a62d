"""Tables in no particular format, and how a block's numbers are laid out in one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import NamedTuple

from orchestrator.results.groups import Column, ComparisonGroup, Row
from orchestrator.results.ranking import rank

GAP = "–"
FOR_THE_WHOLE_DATASET = {"leakage", "dependent_rows"}


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    rows: list[list[str]]
    name_columns: int = 1
    groups: Sequence[str] = ()
    """A heading above each column's own; neighbours with the same one share it."""
    bold: set[tuple[int, int]] = field(default_factory=set)
    in_terminal: bool = True

    @property
    def flat_header(self) -> list[str]:
        groups = self.groups or [""] * len(self.header)
        return [f"{group} {own}".strip() for group, own in zip(groups, self.header, strict=True)]


@dataclass(frozen=True)
class Section:
    title: str
    tables: list[Table]
    notes: list[str]
    verdict: str = ""


class Field(NamedTuple):
    """A column, and how it is printed."""

    column: Column
    group: str = ""
    scale: float = 100
    digits: int = 1
    spread: bool = True
    ranked: bool = True


def mean_and_spread(values: Sequence[float], scale: float = 1, digits: int = 1) -> str:
    """The sample standard deviation; none for a single value."""
    if not values:
        return GAP
    mean = f"{scale * fmean(values):.{digits}f}"
    return f"{mean} ± {scale * stdev(values):.{digits}f}" if len(values) > 1 else mean


def row_name(block: ComparisonGroup, row: Row) -> str:
    is_flagged = any(flag.name not in FOR_THE_WHOLE_DATASET for _, flag in block.flags(row))
    return f"{row.name} !" if is_flagged else row.name


def block_table(
    block: ComparisonGroup, caption: str, fields: Sequence[Field], in_terminal: bool = True
) -> Table:
    rows, bold = [], set()
    for index, row in enumerate(block.rows):
        rows.append([row_name(block, row)])
        for position, own in enumerate(fields, 1):
            values = block.numbers(row, own.column)
            shown = values if own.spread or not values else [fmean(values)]
            partial = (
                f" ({len(values)}/{len(row.cells)})" if 0 < len(values) < len(row.cells) else ""
            )
            rows[-1].append(mean_and_spread(shown, own.scale, own.digits) + partial)
            if own.ranked and row in rank(block, own.column).top:
                bold.add((index, position))
    header = ["model" if block.compares_checkpoints and len(block.rows) > 1 else "method"]
    header += [own.column.label for own in fields]
    groups = ["", *(own.group for own in fields)] if any(own.group for own in fields) else []
    return Table(caption, header, rows, 1, groups, bold, in_terminal)
