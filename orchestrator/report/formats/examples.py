"""The examples that the report's page shows, with their changed words marked."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from rapidfuzz.distance import LCSseq

from evaluators import Record
from orchestrator.planning.cells import PlannedCell
from orchestrator.results.groups import ComparisonGroup

MAX_EXAMPLES = 20_000
MAX_CHARACTERS = 5_000_000
MAX_TEXT = 1500
CONTEXT_WORDS = 14
SAME, REMOVED, ADDED = range(3)
FACTS = {
    "label": "label {label}",
    "perturbed_prediction": "predicted {perturbed_prediction}",
    "queries": "{queries} queries",
    "order": "in the order {order}",
    "way": "by {way}",
    "clean_score": "score {clean_score:.2f} → {score:.2f}, and {control:.2f} at random",
    "invented": "invented {invented}",
    "clean_rouge_l": "ROUGE-L {clean_rouge_l:.2f} → {rouge_l:.2f}",
    "error": "{error:.200}",
}
Source = tuple[PlannedCell, str]
"""A cell, and the dataset that it was scored on."""


class ExampleBrowser:
    """Every cell and evaluation gets the same room, and fills it from the start of its sample."""

    def __init__(self, evaluations: int) -> None:
        self._count = max(1, MAX_EXAMPLES // max(1, evaluations))
        self._characters = MAX_CHARACTERS // max(1, evaluations)
        self.shown: list[dict[str, Any]] = []
        self.total = 0
        self._kept: list[tuple[Source, dict[str, Any]]] = []
        self._totals: Counter[Source] = Counter()
        self._numbers: dict[tuple[str, str], int] = {}

    def name_as_in(self, groups: Sequence[ComparisonGroup]) -> None:
        """Fill `shown`, giving each example the names of its row and its table."""
        names = {
            (scores.planned, group.scored_on): {"section": group.title, "method": row.name}
            for group in groups
            for row in group.rows
            for scores in row.cells
        }
        # The further seeds of a model that is scored as it is are repeats, and are in no row.
        self.shown = [names[source] | shown for source, shown in self._kept if source in names]
        self.total = sum(count for source, count in self._totals.items() if source in names)

    def add(self, cell: PlannedCell, dataset: str, test: str, records: Sequence[Record]) -> None:
        if not records or not records[0].keys() & {"outcome", "perturbed_text"}:
            return
        self._totals[cell, dataset] += len(records)
        room = self._characters
        for record in records[: self._count]:
            if room <= 0 or len(self._kept) >= MAX_EXAMPLES:
                return
            text = _joined(record.get("text", ""))
            shown: dict[str, Any] = {
                "example": self._numbers.setdefault((dataset, record["id"]), len(self._numbers)),
                "attack": test,
                "seed": record["seed"] if cell.cell.trains else None,
                "outcome": _outcome(record),
                "note": _note(record),
                "text": marked(text, _joined(record.get("perturbed_text", text))),
            }
            if "perturbed_summary" in record:
                shown["output"] = marked(record["summary"], record["perturbed_summary"])
            if unshown := _unshown(text, shown["text"]):
                shown["unshown"] = unshown
            self._kept.append(((cell, dataset), shown))
            room -= len(str(shown).encode())


def marked(before: str, after: str) -> list[tuple[int, str]]:
    """Runs of words that are the same, removed or added; long unchanged runs are shortened."""
    old, new = (re.findall(r"\S+", text[: 20 * MAX_TEXT]) for text in (before, after))
    runs = []
    for tag, start, end, new_start, new_end in LCSseq.opcodes(old, new).as_list():
        words = new[new_start:new_end] if tag == "insert" else old[start:end]
        if tag == "equal" and len(words) > 3 * CONTEXT_WORDS:
            words = [*words[:CONTEXT_WORDS], "…", *words[-CONTEXT_WORDS:]]
        kind = {"equal": SAME, "delete": REMOVED, "insert": ADDED}[tag]
        runs.append((kind, " ".join(words)))
        if kind == REMOVED and len(runs) > 1 and runs[-2][0] == ADDED:
            runs[-2:] = runs[-1], runs[-2]
    kept, room = [], MAX_TEXT
    for kind, words_of_run in runs:
        kept.append((kind, words_of_run[:room]))
        if (room := room - len(words_of_run)) <= 0:
            return [*kept, (SAME, "…")]
    return kept


def _unshown(text: str, runs: Sequence[tuple[int, str]]) -> str:
    """The words that were cut from it, once each, so that a search still finds them."""
    shown = {word for _, words in runs for word in words.split()}
    return " ".join(dict.fromkeys(word for word in text.split() if word not in shown))


def _joined(text: Any) -> str:
    return text if isinstance(text, str) else " ¶ ".join(text)


def _outcome(record: Record) -> str:
    if "outcome" in record:
        return record["outcome"]
    output = "summary" if "summary" in record else "prediction"
    return "same output" if record[output] == record[f"perturbed_{output}"] else "other output"


def _note(record: Record) -> str:
    return ", ".join(fact.format(**record) for field, fact in FACTS.items() if field in record)
