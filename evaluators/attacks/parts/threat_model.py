"""The set of texts that an attack may make of one example; docs/attacks.md defines it."""

import math
import random
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import textattack
from rapidfuzz.distance import Levenshtein
from textattack.constraints import pre_transformation as before
from textattack.constraints.grammaticality import PartOfSpeech
from textattack.constraints.overlap import MaxWordsPerturbed
from textattack.constraints.semantics import WordEmbeddingDistance
from textattack.constraints.semantics.sentence_encoders import SentenceEncoder
from textattack.shared import AttackedText

from evaluators.attacks.edits import Candidate, Edit, apply_edits, word_spans
from evaluators.attacks.parts.constraints import edits_made
from evaluators.attacks.parts.transformations import (
    ListedEdits,
    attacked_text,
    is_context_free,
    members,
    split_words,
    word_at,
)
from evaluators.attacks.probe import BudgetSpent, Probe
from evaluators.attacks.ranked_search import TEXTS_PER_QUERY
from evaluators.protocols import Text, parts_of

Items = TypeVar("Items", bound=Collection[Any])
NEVER_FREE_A_WORD = (
    before.InputColumnModification,
    before.MaxModificationRate,
    before.MaxNumWordsModified,
    before.MinWordLength,
    before.RepeatModification,
    before.StopwordModification,
)
"""A word that these protect in the original text stays protected whatever else is edited."""
JUDGE_ONE_WORD = (PartOfSpeech, WordEmbeddingDistance)
"""Against the original text, these decide on a swap without looking at the other swaps."""
STEPS_TO_REACH = 200
"""Beyond one for each word. Only a text outside the set takes many."""


class ThreatModel:
    """A text is in the set if the edits can be made in an order in which each step is allowed."""

    def __init__(
        self, assembled: textattack.Attack, original: AttackedText, max_edits: int | None
    ) -> None:
        self.original, self.text = original, original.tokenizer_input
        self.spans = word_spans(self.text, original.words)
        self._sources = members(assembled.transformation)
        self._constraints = assembled.constraints
        self._protections = assembled.pre_transformation_constraints
        self._max_edits = max_edits or math.inf
        self._once_per_word = any(type(p) is before.RepeatModification for p in self._protections)
        self.can_be_listed = all(source.deterministic for source in self._sources)
        """False once a transformation has been seen to be random in a way that we cannot list."""
        self.candidates: list[Candidate] = []
        self._words_per_edit: set[int] = set()
        self._lists_all = True

    def list_candidates(self, read: Sequence[bool]) -> None:
        """Find the single edits of the words that the victim reads."""
        for source in self._sources:
            for word in sorted(self._watched(partial(self._editable, source, self.original))):
                if word < len(read) and not read[word]:
                    self._lists_all = False
                else:
                    self.candidates += (
                        Candidate(word, e, source) for e in self._edits(source, word)
                    )
        first = {candidate.edit: candidate for candidate in reversed(self.candidates)}
        self.candidates = list(reversed(first.values()))

    @cached_property
    def depth(self) -> int:
        """The most words that a combination of candidates can change."""
        words = len({candidate.word for candidate in self.candidates})
        return int(min(self._max_edits, self._word_limit, words))

    @property
    def candidates_suffice(self) -> bool:
        """Whether each text of the set is a combination of candidates, at most one to a word."""
        if self._max_edits == 1 or not self.candidates:
            return self._lists_all
        return self._lists_all and self._is_product and 0 not in self._words_per_edit

    def text_with(self, candidates: Sequence[Candidate]) -> Text:
        return apply_edits(self.text, [candidate.edit for candidate in candidates])

    def first_steps(
        self, candidates: Sequence[Candidate]
    ) -> tuple[list[AttackedText | None], list[bool]]:
        """Each candidate on its own, if that is allowed; and whether it is never allowed."""
        texts = [self._made(self.original, c.word, c, self.text_with([c])) for c in candidates]
        passed = [text for text in texts if text is not None]
        never: set[int] = set()
        if self._is_product and self._words_per_edit == {1}:
            judges = [c for c in self._constraints if isinstance(c, JUDGE_ONE_WORD)]
            judges = [c for c in judges if c.compare_against_original]
            kept = self._passing(passed, self.original, judges)
            never = set(map(id, passed)) - set(map(id, kept))
            passed = self._passing(kept, self.original, _without(self._constraints, judges))
        else:
            passed = self.allowed(passed, self.original)
        allowed = set(map(id, passed))
        return [t if id(t) in allowed else None for t in texts], [id(t) in never for t in texts]

    def step(
        self, current: AttackedText, made: Sequence[Candidate], candidate: Candidate
    ) -> AttackedText | None:
        """The text after one more candidate, if that step is allowed."""
        edit = candidate.edit
        shift = sum(
            len(other.text) - (other.end - other.start)
            for _, other, _ in made
            if other.part == edit.part and other.start < edit.start
        )
        spans = word_spans(current.tokenizer_input, current.words)
        word = word_at(spans, edit.part, edit.start + shift) if made else candidate.word
        if word not in self._editable(candidate.source, current):
            return None
        text = self._made(current, word, candidate, self.text_with([*made, candidate]))
        return text if text is not None and self.allowed([text], current) else None

    def editable(self, current: AttackedText) -> list[int]:
        """The words at which a further edit may be tried."""
        steps = edits_made(current)
        if steps >= self._max_edits:
            return []
        same_words = current.num_words == self.original.num_words and self._is_product
        if same_words and self._words_per_edit == {1} and steps >= self._word_limit:
            return []
        return sorted(set().union(*(self._editable(s, current) for s in self._sources)))

    def successors(self, current: AttackedText, word: int) -> list[AttackedText]:
        """All that one edit of the word can make, before the constraints have seen it."""
        texts = [t for source in self._sources for t in self._successors(source, current, word)]
        return [text for text in texts if text.text != current.text]

    def allowed(self, texts: list[AttackedText], current: AttackedText) -> list[AttackedText]:
        """Those of the current text's successors that pass every constraint."""
        return self._passing(texts, current, self._constraints)

    def allowed_whole(self, texts: Sequence[Text]) -> list[bool]:
        """For an `EditAttack`: whether each text passes the constraints as if it were one step."""
        (source,) = self._sources
        steps = [source.successor(self.original, text, 0) for text in texts]
        passed = set(map(id, self.allowed(steps, self.original)))
        return [id(step) in passed for step in steps]

    @cached_property
    def _is_product(self) -> bool:
        """Whether what a word may become is independent of the edits to other words."""
        # Chinese is segmented as a whole, so one edit can move the boundaries of other words.
        texts = [self.original.text, *(candidate.edit.text for candidate in self.candidates)]
        return (
            self._once_per_word
            and all(map(is_context_free, self._sources))
            and all(map(_never_frees_a_word, self._protections))
            and not any("\u4e00" <= c <= "\u9fff" for t in texts if not t.isascii() for c in t)
        )

    @cached_property
    def _word_limit(self) -> float:
        limits = [math.inf]
        for constraint in self._constraints:
            if isinstance(constraint, MaxWordsPerturbed):
                share = constraint.max_percent
                limits.append(math.ceil(self.original.num_words * share) if share else math.inf)
                limits.append(constraint.max_num_words or math.inf)
        return min(limits)

    def _editable(self, source: Any, current: AttackedText) -> set[int]:
        protections = self._protections
        return set(source(current, pre_transformation_constraints=protections, return_indices=True))

    def _edits(self, source: Any, word: int) -> list[Edit]:
        if isinstance(source, ListedEdits):
            return source.by_word(self.original)[word]
        part, start, end = self.spans[word]
        if is_context_free(source):
            old = self.original.words[word]
            swaps = self._watched(lambda: list(source._get_replacement_words(old)), twice=True)
            self._words_per_edit.update(len(split_words(new)) for new in swaps)
            return [Edit(start, end, new, part) for new in swaps if new != old]
        whole, edits = parts_of(self.text)[part], []
        for successor in self._successors(source, self.original, word):
            text = successor.tokenizer_input
            edit = _difference(whole, parts_of(text)[part], start, end)._replace(part=part)
            if apply_edits(self.text, [edit]) == text:
                edits.append(edit)
            else:
                self._lists_all = False
        return edits

    def _successors(self, source: Any, current: AttackedText, word: int) -> list[AttackedText]:
        options = {"pre_transformation_constraints": self._protections, "indices_to_modify": [word]}
        return self._watched(lambda: list(source(current, **options)), twice=not self.candidates)

    def _made(
        self, current: AttackedText, word: int, candidate: Candidate, wanted: Text
    ) -> AttackedText | None:
        """The successor with the wanted text, without making all the others where we can."""
        source, (start, end, replacement, part) = candidate.source, candidate.edit
        is_first = current is self.original
        if isinstance(source, ListedEdits):
            if is_first:
                return source.successor(current, wanted, word)
        elif is_context_free(source) or (is_first and (part, start, end) == self.spans[word]):
            text = current.replace_word_at_index(word, replacement)
            text.attack_attrs["last_transformation"] = source
            if text.tokenizer_input == wanted:
                return text
            self._lists_all = False
        successors = self._successors(source, current, word)
        return next((text for text in successors if text.tokenizer_input == wanted), None)

    def _passing(
        self, texts: list[AttackedText], current: AttackedText, constraints: Sequence[Any]
    ) -> list[AttackedText]:
        for constraint in constraints:
            reference = self.original if constraint.compare_against_original else current
            if isinstance(constraint, SentenceEncoder):  # it fails on a text without words
                texts = [text for text in texts if text.words and reference.words]
            if texts:
                texts = list(constraint.call_many(texts, reference))
        return texts

    def _watched(self, make: Callable[[], Items], twice: bool = False) -> Items:
        """Few random transformations say that they are, so look at what they do."""
        state = _random_state()
        items = make()
        if state != _random_state() or (twice and set(map(str, make())) != set(map(str, items))):
            self.can_be_listed = False
        return items


def _never_frees_a_word(protection: Any) -> bool:
    return type(protection) in NEVER_FREE_A_WORD or getattr(protection, "never_frees_a_word", False)


def _random_state() -> tuple[Any, ...]:
    numpy_state: Any = np.random.get_state(legacy=False)["state"]
    return random.getstate(), numpy_state["pos"], numpy_state["key"].tobytes()


def _without(items: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    return [item for item in items if not any(item is other for other in others)]


def _difference(old: str, new: str, start: int, end: int) -> Edit:
    """The edit from one text to the other: of the given span if that is enough, or a wider one."""
    while not new.startswith(old[:start]):
        start -= 1
    while not new[start:].endswith(old[end:]):
        end += 1
    return Edit(start, end, new[start : len(new) - (len(old) - end)])


def follow_every_path(threat: ThreatModel, probe: Probe) -> AttackedText | None:
    """A text of the set that fools the victim, or None if none does. May raise `BudgetSpent`."""
    texts_left = TEXTS_PER_QUERY * probe.budget
    fewest_steps: dict[tuple[Text, frozenset[int]], int] = {}
    stack = [(threat.original, word) for word in threat.editable(threat.original)]
    while stack:
        current, word = stack.pop()
        successors = threat.successors(current, word)
        if (texts_left := texts_left - len(successors) - 1) < 0:
            raise BudgetSpent
        margins = probe.margins([text.tokenizer_input for text in successors])
        wrong = [text for text, margin in zip(successors, margins, strict=True) if margin < 0]
        if fooling := threat.allowed(wrong, current):
            return fooling[0]
        if probe.was_cut:
            raise BudgetSpent
        steps = edits_made(current) + 1
        unfinished = [text for text in successors if threat.editable(text)]
        for text in threat.allowed(unfinished, current):
            state = text.tokenizer_input, frozenset(text.attack_attrs["modified_indices"])
            if steps < fewest_steps.get(state, math.inf):
                fewest_steps[state] = steps
                stack += [(text, word) for word in threat.editable(text)]
    return None


def can_reach(threat: ThreatModel, target: Text) -> bool:
    """Whether allowed edits lead to the target, each bringing the text closer to it."""
    goal = attacked_text(target)

    def distance(text: AttackedText) -> int:
        # Both, since a word that is put right can leave the characters as far apart as before.
        characters = Levenshtein.distance(text.text, goal.text)
        return characters + Levenshtein.distance(text.words, goal.words)

    stack: list[tuple[AttackedText, AttackedText | None]] = [(threat.original, None)]
    seen: set[Text] = set()
    while stack and len(seen) < STEPS_TO_REACH + goal.num_words:
        current, previous = stack.pop()
        if current.tokenizer_input in seen:
            continue
        if previous is not None and not threat.allowed([current], previous):
            continue
        if current.tokenizer_input == target:
            return True
        seen.add(current.tokenizer_input)
        words = _words_near_changes(current, target) & set(threat.editable(current))
        successors = [text for word in sorted(words) for text in threat.successors(current, word)]
        remaining = distance(current)
        closer = [text for text in successors if distance(text) < remaining]
        stack += [(text, current) for text in sorted(closer, key=distance, reverse=True)]
    return False


def _words_near_changes(current: AttackedText, target: Text) -> set[int]:
    text = current.tokenizer_input
    spans = word_spans(text, current.words)
    changed = {
        word_at(spans, part, operation.src_pos)
        for part, (old, new) in enumerate(zip(parts_of(text), parts_of(target), strict=True))
        for operation in Levenshtein.editops(old, new)
    }
    return {word + offset for word in changed for offset in (-1, 0, 1)}
