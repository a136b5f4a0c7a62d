import string
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from pydantic import Field

from evaluators.attacks.base import SURVIVED, EditAttack, MaxEdits, Outcome
from evaluators.attacks.edits import Edit, apply_edits
from evaluators.protocols import Record, Text, parts_of

if TYPE_CHECKING:
    from evaluators.attacks.parts.toolkit import Toolkit
    from evaluators.attacks.probe import Probe
    from evaluators.models.victim import Victim

ASCII = " " + string.ascii_lowercase + string.digits + string.punctuation
REPORTED_EDITS = (1, 2, 3)


class Slot(NamedTuple):
    """One character of a text, or the gap before, between or after its characters."""

    start: int
    end: int
    part: int

    def written(self, symbol: str) -> Edit:
        return Edit(self.start, self.end, symbol, self.part)


class Charmer(EditAttack):
    """Charmer: insert, replace or delete the one character that lowers the margin most, repeatedly.

    Abad Rocamora et al., "Revisiting Character-level Adversarial Attacks for Language Models",
    ICML 2024. A step writes a space in every slot, keeps the `positions` slots where that hurts
    the model most, tries every symbol in those, and takes the best even if it is no gain.

    A step ends at the first slot that has a wrong label, which saves queries and changes no
    outcome. The paper's alphabet is that of the whole evaluation set. Ours is lower-case ASCII and
    the example's own characters, so that a result does not depend on the rest of the sample.
    """

    name = "charmer"
    usual_queries = 15
    worst_case_queries = 100_000  # every single edit of a text of 700 characters

    max_edits: MaxEdits = 10
    positions: int = Field(default=20, ge=1, description="Slots tried per step; 1 is Charmer-Fast.")
    alphabet: str | None = Field(
        default=None,
        min_length=1,
        description="What may be written. By default, lower-case ASCII and the text's characters.",
    )
    no_new_words: bool = Field(
        default=False, description='Forbid an edit that spells another word, as "bad" to "sad".'
    )

    @property
    def reported_edits(self) -> tuple[int, ...]:
        return REPORTED_EDITS[: self.max_edits]

    def resources_used(self) -> frozenset[str]:
        return super().resources_used() | ({"wordnet"} if self.no_new_words else set())

    def edits(self, text: Text, toolkit: "Toolkit") -> Iterator[Edit]:
        symbols = self._symbols(text)
        for part, characters in enumerate(parts_of(text)):
            for slot in _slots(len(characters), part):
                yield from self._edits_at(slot, text, symbols, toolkit)

    def own_search(self, probe: "Probe", toolkit: "Toolkit") -> list[Text] | None:
        path: list[Text] = []
        # A step may lose ground, so without a limit it could go on for ever.
        for _ in range(probe.max_edits or sum(map(len, parts_of(probe.text)))):
            best = self._step(path[-1] if path else probe.text, probe, toolkit)
            if best is None:
                break
            path.append(best)
            if probe.fools(best):
                return path
        return None

    def extra_metrics(self, records: Sequence[Record]) -> dict[str, float]:
        """A run's first steps are those of a run with a lower limit, so one run gives them all."""

        def survives(record: Record, edits: int) -> bool:
            if record["outcome"] == Outcome.SUCCEEDED:
                return record["edits"] > edits
            return record["outcome"] in SURVIVED

        return {
            f"accuracy_at_{edits}": sum(survives(r, edits) for r in records) / len(records)
            for edits in self.reported_edits
        }

    def _step(self, text: Text, probe: "Probe", toolkit: "Toolkit") -> Text | None:
        lengths = {part: _length_read(text, part, probe.victim) for part in probe.parts}
        slots = [slot for part, length in lengths.items() for slot in _slots(length, part)]
        spaces = (slot.written("" if _content(slot, text) == " " else " ") for slot in slots)
        saliency = probe.margins([apply_edits(text, [edit]) for edit in spaces])
        symbols, best, lowest = self._symbols(text), None, np.inf
        for index in np.argsort(saliency, kind="stable")[: self.positions]:
            edits = self._edits_at(slots[index], text, symbols, toolkit)
            texts = [apply_edits(text, [edit]) for edit in edits]
            texts = [t for t, ok in zip(texts, probe.allowed(texts), strict=True) if ok]
            if not texts:
                continue
            margins = probe.margins(texts)
            if margins.min() < lowest:
                best, lowest = texts[margins.argmin()], margins.min()
                if probe.fools(best):
                    break
        return best

    def _symbols(self, text: Text) -> list[str]:
        """The empty string deletes."""
        return ["", *sorted(set(self.alphabet or ASCII + "".join(parts_of(text))))]

    def _edits_at(
        self, slot: Slot, text: Text, symbols: Sequence[str], toolkit: "Toolkit"
    ) -> list[Edit]:
        content = _content(slot, text)
        edits = [slot.written(symbol) for symbol in symbols if symbol != content]
        if not self.no_new_words:
            return edits
        is_word, characters = toolkit.is_word(), parts_of(text)[slot.part]
        return [edit for edit in edits if not any(map(is_word, _new_words(characters, edit)))]


def _slots(length: int, part: int) -> list[Slot]:
    return [Slot(n // 2, (n + 1) // 2, part) for n in range(2 * length + 1)]


def _content(slot: Slot, text: Text) -> str:
    return parts_of(text)[slot.part][slot.start : slot.end]


def _length_read(text: Text, part: int, victim: "Victim") -> int:
    """The number of characters before the words that truncation hides from the model."""
    characters = parts_of(text)[part]
    words = characters.split()
    is_read = victim.words_read(text, words, part)
    hidden = is_read[::-1].index(True) if any(is_read) else len(words)
    if hidden == len(words):
        return 0 if words else len(characters)
    return len(characters.rsplit(None, hidden)[0]) if hidden else len(characters)


def _new_words(characters: str, edit: Edit) -> set[str]:
    """The runs of letters that the edit makes, in lower case."""
    head, tail = characters[: edit.start].rpartition(" ")[2], characters[edit.end :].split(" ")[0]

    def runs(middle: str) -> set[str]:
        return set("".join(c if c.isalpha() else " " for c in head + middle + tail).lower().split())

    return runs(edit.text) - runs(characters[edit.start : edit.end])
