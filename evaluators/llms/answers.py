"""The words that stand for each class, and finding them in a model's reply."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

AnswerWords = Mapping[str, str | Sequence[str]]
SENTENCE_END = re.compile(r"[.!?](?!\w)|\n")
NEGATION = re.compile(r"\b(not|no|non|never|neither|nor|cannot|hardly)\b|n['’]t\b", re.IGNORECASE)
END_OF_REASONING = "</think>"
LEADING_MARKS = " \t\r\n\"'`*_([“‘"


class Reading(NamedTuple):
    label: int
    start: int
    """Where its answer begins in the reply."""


class Answers:
    def __init__(self, words: AnswerWords) -> None:
        self.classes = list(words)
        self.words = [[w] if isinstance(w, str) else list(w) for w in words.values()]
        if len(self.classes) < 2:
            raise ValueError("answers are needed for at least two classes")
        self._labels: dict[str, int] = {}
        for label, (name, listed) in enumerate(zip(self.classes, self.words, strict=True)):
            if not listed or any(not word or word != word.strip() for word in listed):
                raise ValueError(f"{name} needs an answer, with no space at its start or end")
            for word in listed:
                if (other := self._labels.setdefault(word.lower(), label)) != label:
                    raise ValueError(f"{word!r} stands for both {self.classes[other]} and {name}")
        # The longest first, so that "not entailed" is not read as "entailed". A single letter must
        # match in case, or the answer "A" would be found in every "a".
        ordered = sorted(
            ((word, label) for label, listed in enumerate(self.words) for word in listed),
            key=lambda pair: -len(pair[0]),
        )
        self._group_labels = [label for _, label in ordered]
        options = (f"((?{'i' if len(w) > 1 else ''}:{re.escape(w)}))" for w, _ in ordered)
        self._pattern = re.compile(rf"(?<![^\W_])(?:{'|'.join(options)})(?![^\W_])")

    def read(self, reply: str) -> Reading | None:
        """From the first sentence that has an answer. None if there is no such sentence, if it
        names two classes, or if a negation stands before the answer."""
        reasoning, mark, _ = reply.rpartition(END_OF_REASONING)
        start = len(reasoning + mark)
        if "<think>" in reply[start:] or not (first := self._pattern.search(reply, start)):
            return None
        before = SENTENCE_END.split(reply[start : first.start()])[-1]
        end = SENTENCE_END.search(reply, first.end())
        matches = self._pattern.finditer(reply, first.start(), end.end() if end else len(reply))
        labels = {self._group_labels[(match.lastindex or 0) - 1] for match in matches}
        if len(labels) > 1 or NEGATION.search(before):
            return None
        return Reading(labels.pop(), first.start())

    def begun_by(self, text: str) -> set[int]:
        """The classes that have an answer which this text could be the start of."""
        start = text.lstrip(LEADING_MARKS).lower()
        return {
            label
            for word, label in self._labels.items()
            if start and (word.startswith(start) or re.match(rf"{re.escape(word)}\W", start))
        }
