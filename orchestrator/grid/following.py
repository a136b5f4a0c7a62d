"""Rows that take their searched settings from another row, so that an ablation changes no more."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.common.errors import suggest
from orchestrator.grid.cells import TRAINING, Cell
from orchestrator.grid.checker import Checker, Layer
from orchestrator.grid.components import Catalogue
from orchestrator.grid.entries import Entry, component_entries


def method_entries(
    checker: Checker, catalogue: Catalogue, items: Sequence[Any]
) -> tuple[list[Entry[Layer]], dict[Entry[Layer], Entry[Layer]]]:
    """The entries, each with only its own settings; and those with `like`, with their leaders."""
    given = [dict(item) if isinstance(item, Mapping) else {"name": item} for item in items]
    named, leaders = list(items), {}
    shown = {n: own.get("as", own["name"]) for n, own in enumerate(given) if "name" in own}
    following = [n for n, own in enumerate(given) if "like" in own and n not in shown]
    for index in following:
        own = given[index]
        wanted, place = own.pop("like"), ("methods", index, "like")
        found = [n for n, name in shown.items() if name == wanted]
        found = [n for n in found if not given[n].get("defence")] or found
        if not found:
            hint = suggest(wanted, map(str, shown.values()))
            checker.report(place, f"no entry with a `name` is shown as {wanted!r}. {hint}")
        elif found[1:]:
            checker.report(place, f"several entries are shown as {wanted!r}. Give one an `as`.")
        elif own.get("as", wanted) == wanted:
            checker.report(place, "a row that is like another needs a name of its own, in `as`.")
        else:
            named[index], leaders[index] = own | {"name": given[found[0]]["name"]}, found[0]
    if len(leaders) < len(following):  # it would be reported again, for its lack of a name
        checker.stop_if_faulty()
    entries = component_entries(checker, catalogue, "method", ("methods",), named)
    at = {entry.location[-1]: entry for entry in entries}
    return entries, {at[own]: at[other] for own, other in leaders.items() if {own, other} <= {*at}}


def dotted_names(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from dotted_names(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}"


def with_leaders(cells: Sequence[Cell], checker: Checker) -> list[Cell]:
    """Without `like`, a row that has nothing of its own to tune follows its one tuned namesake."""
    namesakes = defaultdict(list)
    for cell in cells:
        namesakes[cell.dataset, cell.model, cell.method.name, cell.seed].append(cell)

    def following(cell: Cell) -> Cell:
        others = namesakes[cell.dataset, cell.model, cell.method.name, cell.seed]
        if cell.like:
            return _like(cell, others, checker)
        if not cell.space or _is_tuned(cell):
            return cell
        tuned = [o for o in others if _is_tuned(o) and not (o.like or o.defence)]
        tuned = [o for o in tuned if o.training == cell.training]
        is_clear = len(tuned) == 1 and cell.space.items() <= tuned[0].space.items()
        return replace(cell, leader=tuned[0]) if is_clear else cell

    linked = [*map(following, cells)]
    checker.stop_if_faulty()
    # A leader may itself have come to follow a namesake.
    now = dict(zip(cells, linked, strict=True))
    return [replace(c, leader=now[c.leader].leader or c.leader) if c.leader else c for c in linked]


def _is_tuned(cell: Cell) -> bool:
    return any(not name.startswith(TRAINING) for name in cell.space)


def _like(cell: Cell, others: Sequence[Cell], checker: Checker) -> Cell:
    assert cell.like is not None
    location, fixed = cell.like
    place, rows = cell.method.location, [o for o in others if o.method.location == location]
    unsearched = replace(cell, space={}, trials=0, awaits_search=False)
    if ranged := [name for name in cell.space if any(f.startswith(f"{name}.") for f in fixed)]:
        checker.report(place, f"a row with `like` has no search, so give {ranged[0]} a value.")
    elif not rows:
        checker.report(place, "the row that it is like is excluded here. Exclude this one too.")
    elif rows[0].space:
        swept = [n for n in rows[0].described if len({repr(r.described.get(n)) for r in rows}) > 1]
        rows = [r for r in rows if all(r.described.get(n) == cell.described.get(n) for n in swept)]
        if len(rows) != 1:
            checker.report(place, f"its row is swept over {swept[0]}, so it cannot set that.")
            return cell
        taken = {
            name: span
            for name, span in rows[0].space.items()
            if not any(name == own or name.startswith(f"{own}.") for own in fixed)
        }
        if taken:
            return replace(
                cell, space=taken, trials=rows[0].trials, awaits_search=True, leader=rows[0]
            )
    return unsearched
