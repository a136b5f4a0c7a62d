"""What `plan`, `status`, `list` and the other commands without tables of results print."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.filesize import decimal
from rich.text import Text

from orchestrator.common.escaping import printable
from orchestrator.common.keys import spelt
from orchestrator.common.progress import duration, rough_sentence
from orchestrator.report.formats.text import print_table
from orchestrator.report.tables.table import Table

if TYPE_CHECKING:
    from orchestrator.diagnosis import Finding

STATUSES = {"done": "done", "trained": "to evaluate", "missing": "to train"}
MORE_STATUSES = {name: name for name in ("running", "interrupted", "searching", "failed")}
MAX_ROWS, MAX_LABELS = 200, 20
LONG_TEXT = 40
"""Of a text with so many words, only those that changed are shown."""


def print_plan(plan: dict[str, Any], console: Console) -> None:
    for name, dataset in plan["datasets"].items():
        print_table(_splits(name, dataset), console)
        _say(console, *_about(dataset))
    _say(console, *plan["notes"])
    _print_seeds(plan["cells"], STATUSES, console)
    _say(
        console,
        f"\n{len(plan['cells']):,} cell(s) in {plan['out']}: {_totals(plan['cells'], STATUSES)}.",
    )
    _say(console, *plan["redone"], *map(_counted, plan["sets"]))
    _say(console, *dict.fromkeys(map(_detectable, plan["detectable"])))
    if plan["trials"]:
        _say(console, f"Their settings come from {plan['trials']:,} trials in all.")
    if any(cell["status"] != "done" for cell in plan["cells"]):
        _say(console, *_estimate(plan["estimate"]))
    if plan["downloads"]:
        _say(console, f"To be downloaded before training: {'; '.join(plan['downloads'])}.")


def print_status(status: dict[str, Any], console: Console) -> None:
    heard = status["seconds_since_heard"]
    when = f", last heard from {duration(heard)} ago" if heard is not None else ""
    cure = "; run the same command to go on" if status["state"] in ("stopped", "failed") else ""
    used = {cell["status"] for cell in status["cells"]} | {"done"}
    statuses = {name: words for name, words in (STATUSES | MORE_STATUSES).items() if name in used}
    _say(console, f"{status['name']}: {status['state']}{when}{cure}.")
    _print_seeds(status["cells"], statuses, console)
    _say(console, f"\nCells: {_totals(status['cells'], statuses)}.")
    for name, (done, total) in status["training"].items():
        _say(
            console, f"Training {name}: " + (f"step {done:,} of {total:,}" if total else "loading")
        )
    if status["examples"] and status["examples"][1]:
        _say(
            console,
            "Evaluated {:,} of the {:,} examples queued so far.".format(*status["examples"]),
        )
    for search in status["searches"]:
        _say(console, f"Search for {search['name']}: {search['trials']} trial(s) have ended.")
    _say(console, *map(described_failure, status["failures"]))


def print_pruned(pruned: dict[str, Any], console: Console) -> None:
    from orchestrator.pruning import UNCLAIMED

    cells, size = pruned["cells"], decimal(pruned["bytes"])
    rows = [[cell["name"] or cell["cell"], cell["why"], decimal(cell["bytes"])] for cell in cells]
    if rows:
        caption = "Weights that have gone" if pruned["removed"] else "Weights that would go"
        print_table(Table(caption, ["cell", "why", "size"], sorted(rows)[:MAX_ROWS], 2), console)
    if len(rows) > MAX_ROWS:
        _say(console, f"... and {len(rows) - MAX_ROWS:,} more rows; --json has them all.")
    for kept in pruned["kept"]:
        _say(console, f"Kept {kept['cells']:,} cell(s), {decimal(kept['bytes'])}: {kept['why']}.")
        if kept["why"] == UNCLAIMED:
            _say(
                console,
                "  A study of release 0.1 may use them. Once each study on this store has been "
                "run again, and so has claimed its own, --unclaimed frees the rest.",
            )
    if not cells:
        _say(console, "There is nothing to free.")
    elif pruned["removed"]:
        _say(console, f"Freed {size} of {len(cells):,} cell(s). All scores are kept.")
    else:
        _say(console, f"Nothing was removed. --yes frees {size} of {len(cells):,} cell(s).")


def print_broken(examples: list[dict[str, Any]], console: Console) -> None:
    if examples:
        console.print(Text("\nSome of the texts that fooled it", style="bold"))
    for example in examples:
        before, after = (_one_line(example[name]) for name in ("text", "perturbed_text"))
        edited = Text()
        for change, _, _, start, end in SequenceMatcher(None, before, after, False).get_opcodes():
            edited.append(" ".join([*after[start:end], ""]), "" if change == "equal" else "reverse")
        if "summary" in example:
            changed = [new for new in after if new not in before]
            shown = " ".join(after if len(after) < LONG_TEXT else ["…", *changed, "…"])
            _say(console, f"  {shown} {_unseen(before, after)}")
            for word, name in (("was", "summary"), ("now", "perturbed_summary")):
                _say(console, f"    {word}: {' '.join(_one_line(example[name]))}")
            continue
        _say(console, f"  {example['label']}: {' '.join(before)}")
        answer = printable(f"  → {example['perturbed_prediction']}: ")
        console.print(
            Text.assemble(answer, edited, (_unseen(before, after), "dim")), soft_wrap=True
        )


def _one_line(text: str | list[str]) -> list[str]:
    return printable(text if isinstance(text, str) else " | ".join(text)).split()


def _unseen(before: list[str], after: list[str]) -> str:
    """The names of the characters that an edit put in, and that the eye would miss."""
    new = sorted(c for c in set("".join(after)) - set("".join(before)) if not c.isascii())
    return f"({unicodedata.name(new[0], ascii(new[0])).lower()})" if new else ""


def described_failure(failure: dict[str, Any]) -> str:
    log = f"\n  Log: {failure['log']}" if failure["log"] else ""
    return "\nFailed: {name} ({unit}): {cause}".format(**failure) + log


def _say(console: Console, *lines: str) -> None:
    for line in lines:
        console.print(Text(printable(line)), soft_wrap=True)


def _splits(name: str, dataset: dict[str, Any]) -> Table:
    counts = {
        "rows": dataset["rows"],
        "empty texts": dataset["empty"],
        "repeated texts": dataset["duplicates"],
    }
    by_split = dataset["labels_by_split"]
    for label in list(dataset["labels"])[:MAX_LABELS]:
        counts[f"label {label}"] = {split: own[label] for split, own in by_split.items()}
    rows = [[what, *(f"{n:,}" for n in own.values())] for what, own in counts.items()]
    return Table(f"{name} ({dataset['task']})", ["", *dataset["rows"]], rows)


def _about(dataset: dict[str, Any]) -> Iterator[str]:
    if len(dataset["labels"]) > MAX_LABELS:
        yield f"... and {len(dataset['labels']) - MAX_LABELS} more labels; --json has them all."
    shared = [
        f"{count:,} in {pair.replace('/', ' and ')}"
        for pair, count in dataset["overlap"].items()
        if count
    ]
    yield f"Texts in two splits: {', '.join(shared) or 'none'}."
    for own in dataset["truncated"]:
        share = "an unknown share" if own["share"] is None else f"{own['share']:.1%}"
        yield f"Longer than the {own['max_length']} tokens that {own['model']} reads: {share}."


def _counted(own: dict[str, Any]) -> str:
    start = "{dataset}: {attack} ".format(**own)
    if "texts" not in own:
        return f"{start}can count its texts after `orchestrator fetch`."
    return start + (
        "has {texts:,} texts for {examples:,} examples, and {most:,} for the largest; its budget "
        "reaches all those of {within_budget:,} examples.".format(**own)
    )


def _detectable(table: dict[str, Any]) -> str:
    if table["gain"] is None:
        return "With one seed no method can be shown to be better. Use at least three."
    seeds = f"{table['seeds']} seeds and " if table["seeds"] else ""
    return (
        f"{table['dataset']}: with {seeds}{table['examples']:,} examples, the smallest gain that "
        f"is found 80% of the time is about {100 * table['gain']:.1f} points."
    )


def _estimate(estimate: dict[str, Any]) -> Iterator[str]:
    timed = {kind: estimate[f"{kind}_seconds"] for kind in ("training", "evaluation")}
    needs = [f"{duration(seconds)} of {kind}" for kind, seconds in timed.items() if seconds]
    needs += [f"{decimal(estimate['bytes'])} of disk"] if estimate["bytes"] else []
    if needs:
        part = ", for the work that has been timed" if estimate["untimed_cells"] else ""
        yield f"On one worker, about {' and '.join(needs)}{part}."
    if count := estimate["untimed_cells"]:
        if seconds := estimate.get("rough_seconds"):
            rough = rough_sentence(seconds, estimate["rough_on"])
            yield f"{rough} `run --smoke` gives a closer estimate."
        else:
            yield f"Work of {count:,} cell(s) has no estimate yet: `run --smoke` gives one."


def _totals(cells: list[dict[str, Any]], statuses: dict[str, str]) -> str:
    counts = Counter(cell["status"] for cell in cells)
    return ", ".join(f"{counts[status]:,} {words}" for status, words in statuses.items())


def _print_seeds(cells: list[dict[str, Any]], statuses: dict[str, str], console: Console) -> None:
    # Settings that all trained cells share would only widen the table.
    spellings = [spelt(cell["settings"]) for cell in cells]
    trained = [own for cell, own in zip(cells, spellings, strict=True) if cell["trains"]]
    shared = set.intersection(*map(set, trained or spellings))
    groups: dict[tuple[str, ...], dict[str, list[str]]] = {}
    for cell, settings in zip(cells, spellings, strict=True):
        own = [s.removeprefix("training.") for s in settings if s not in shared]
        row = (cell["dataset"], cell["model"], " ".join([cell["method"], *own]))
        groups.setdefault(row, {}).setdefault(cell["status"], []).append(str(cell["seed"]))

    def listed(seeds: list[str]) -> str:
        return ", ".join(seeds) if len(seeds) <= 10 else f"{len(seeds):,} seeds"

    rows = [
        [*row, *(listed(seeds.get(status, [])) for status in statuses)]
        for row, seeds in list(groups.items())[:MAX_ROWS]
    ]
    print_table(
        Table("Seeds", ["dataset", "model", "method", *statuses.values()], rows, 3), console
    )
    if len(groups) > MAX_ROWS:
        _say(console, f"... and {len(groups) - MAX_ROWS:,} more rows; --json has them all.")


def print_finding(finding: "Finding") -> None:
    mark = "ok    " if finding.ok else "FAILED"
    print(printable(f"{mark} {finding.subject}: {finding.detail}"), flush=True)


def described_verification(found: Mapping[str, Any]) -> str:
    replay = (
        "The weights of {replayed_cells} of {cells} cells answered {replayed_texts:,} stored texts."
        if found["replayed_cells"]
        else "No classifier's weights were replayed, so the records themselves were not checked."
    )
    ending = "All agree."
    if count := len(found["differences"]):
        ending = f"There are {count} difference(s). Release {{written_by}} wrote this bundle."
    lines = "{name}: {files} files of tables were made again from the records.", replay, ending
    return "\n".join([*found["differences"], *(line.format(**found) for line in lines)])


def print_ratings(rows: Sequence[Mapping[str, Any]], console: Console) -> None:
    shares = ("{kept:.1%} [{low:.1%}, {high:.1%}]".format(**row) for row in rows)
    body = [
        [row["dataset"], row["attack"], str(row["rated"]), share]
        for row, share in zip(rows, shares, strict=True)
    ]
    note = "Brackets are 95% intervals. People miss some originals too, so compare with that row."
    header = ["dataset", "texts", "rated", "kept their label"]
    print_table(Table("People's labels", header, body, 2, notes=[note]), console)
