"""Following the attack's edits step by step, for when one edit changes what the next may be."""

import math

from rapidfuzz.distance import Levenshtein
from textattack.shared import AttackedText

from evaluators.attacks.edits import word_spans
from evaluators.attacks.parts.limits import edits_made
from evaluators.attacks.parts.ranked_search import TEXTS_PER_QUERY
from evaluators.attacks.parts.threat_model import ThreatModel
from evaluators.attacks.parts.transformations import attacked_text, word_at
from evaluators.attacks.probe import BudgetSpent, Probe
from evaluators.protocols import Text, parts_of

STEPS_TO_REACH = 200
"""Beyond one for each word. Only a text outside the set takes many."""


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
