"""The words that stand for each class, and finding them in a model's reply."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import regex

from evaluators.models.thinking import after_thinking
from evaluators.models.words import UNSPACED

AnswerWords = Mapping[str, str | Sequence[str]]
SENTENCE = regex.compile(r"(?:[^.!?。！？\n]|[.!?](?=\w))+")
JOINING = rf"[[\p{{L}}\p{{N}}\p{{M}}]--{UNSPACED}--\p{{Hangul}}]"
"""A character that makes one word with its like. Korean attaches its endings to the answer."""
BOUNDARY = rf"(?:(?<!{JOINING})|(?!{JOINING}))"
NEGATION_BEFORE = regex.compile(
    r"(?i)\b(not|no|non|never|neither|nor|cannot|hardly)\b|n['’]t\b|(不|非(?!常)|没|沒|ไม่)\w{0,3}$"
)
NEGATION_AFTER = regex.compile(r"(では|じゃ)(な|ありません)|\w{0,3} ?(아니|아닙|않)")
CUE = regex.compile(
    r"(?i)(\b(answer|verdict|label|class|classification|category|sentiment)\b|答案)\W*?"
    r"(?:(?<colon>[:：])|\bis\b|是)\W*$"
)
ORDINARY_WORD = regex.compile(r"(?:I|^\W*\KA|a)(?=['’]\w| (?!(?:is|or|and|because|since)\b)\w)")
"""The pronoun or the article, where a letter is an answer."""
JSON_START = regex.compile(r'\{\s*"')
LEADING_MARKS = " \t\r\n\"'`*_([“‘"


class Reading(NamedTuple):
    label: int
    start: int
    """Where its answer begins in the reply."""


class Answers:
    def __init__(self, words: AnswerWords, field: str | None = None) -> None:
        """`field` names the answer's place in a reply that is JSON, with dots for depth."""
        self.classes, self._field = list(words), field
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
        options = (f"((?{'i' if len(w) > 1 else ''}:{regex.escape(w)}))" for w, _ in ordered)
        self._pattern = regex.compile(rf"{BOUNDARY}(?:{'|'.join(options)}){BOUNDARY}", regex.V1)

    def read(self, reply: str) -> Reading | None:
        """None if it gives no answer, or leaves doubt about which it gives."""
        text = after_thinking(reply)
        found = (
            self._in_json(text) if self._field or JSON_START.search(text) else self._in_words(text)
        )
        return found and found._replace(start=found.start + len(reply) - len(text))

    def is_settled(self, beginning: str) -> bool:
        """Whether a reply opens with a sentence that is an answer alone, which settles it."""
        text = after_thinking(beginning)
        first = SENTENCE.search(text, len(text) - len(text.lstrip()))
        if first is None or self._field:
            return False
        return self._is_alone(first[0]) and not text.startswith("?", first.end())

    def _in_words(self, text: str) -> Reading | None:
        """A sentence that is an answer alone, or marks it as in "Answer: B", comes first."""
        marked, plain, has_article = list[Reading | None](), list[Reading | None](), False
        for number, sentence in enumerate(s for s in SENTENCE.finditer(text) if s[0].strip()):
            words = sentence[0]
            ordinary = {word.start() for word in ORDINARY_WORD.finditer(words)}
            every = list(self._pattern.finditer(words))
            matches = [m for m in every if len(m[0]) > 1 or m.start() not in ordinary]
            has_article |= any(m[0] != "I" for m in every if m not in matches)
            if not matches:
                continue
            cues = ((n, CUE.search(words, 0, m.start())) for n, m in enumerate(matches))
            at, cue = next(((n, cue) for n, cue in cues if cue), (0, None))
            start, first = cue.end() if cue and cue["colon"] else 0, matches[at]
            labels = {self._label(match) for match in matches[at:]}
            is_negated = NEGATION_BEFORE.search(words[start : first.start()])
            is_negated = is_negated or NEGATION_AFTER.match(words, first.end())
            is_clear = len(labels) == 1 and not is_negated
            reading = Reading(labels.pop(), sentence.start() + first.start()) if is_clear else None
            is_alone = self._is_alone(words) and not text.startswith("?", sentence.end())
            if is_alone and not number:
                return reading
            (marked if cue or is_alone else plain).append(reading)
        if marked:
            return (
                marked[0] if len({reading and reading.label for reading in marked}) == 1 else None
            )
        return plain[0] if plain and not has_article else None

    def _in_json(self, text: str) -> Reading | None:
        """Without a `field`, any value that is an answer alone, if all such agree."""
        readings = []
        for start, record in _objects(text):
            for path, value in _values(record):
                words = value if isinstance(value, str) else json.dumps(value)
                is_wanted = (
                    path == self._field
                    if self._field
                    else isinstance(value, str) and self._is_alone(words)
                )
                if is_wanted and (reading := self._in_words(words)):
                    key = regex.escape(path.rpartition(".")[2])
                    place = regex.compile(rf'"{key}"\s*:\s*"?').search(text, start)
                    readings.append(
                        reading._replace(start=reading.start + (place.end() if place else start))
                    )
        return readings[0] if len({reading.label for reading in readings}) == 1 else None

    def _is_alone(self, words: str) -> bool:
        return len(self._pattern.findall(words)) == 1 and not any(
            map(str.isalnum, self._pattern.sub("", words))
        )

    def _label(self, match: Any) -> int:
        return self._group_labels[match.lastindex - 1]

    def begun_by(self, text: str) -> set[int]:
        """The classes that have an answer which this text could be the start of."""
        start = text.lstrip(LEADING_MARKS).lower()
        return {
            label
            for word, label in self._labels.items()
            if start and (word.startswith(start) or regex.match(rf"{regex.escape(word)}\W", start))
        }


def _objects(text: str) -> Iterator[tuple[int, Any]]:
    """The JSON objects in a text, which may stand in a code block or among other words."""
    end = 0
    for start in (found.start() for found in JSON_START.finditer(text)):
        if start >= end:
            try:
                record, end = json.JSONDecoder(strict=False).raw_decode(text, start)
            except (ValueError, RecursionError):
                continue
            yield start, record


def _values(record: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _values(value, f"{path}{name}.")
        else:
            yield path + name, value
