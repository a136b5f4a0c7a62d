"""Stand-ins for the tools that a study lends, over the toy models' vocabulary."""

from collections.abc import Sequence
from random import Random
from typing import Any

from evaluators.protocols import Classifier, Text
from evaluators.protocols import Example as AttackedExample
from trainers.methods.base import Method

GROUPS = (("old", "new", "unused"), ("door", "car", "sky"), ("is", "was"), ("very", "quite"))


def toy_tools(method: Method) -> dict[str, Any]:
    """One for each of the method's requests, by its kind."""
    by_kind = {"perturbation": toy_perturbation, "synonyms": toy_synonyms, "attack": toy_attack}
    return {name: by_kind[tool.kind] for name, tool in method.tools().items()}


def toy_synonyms(word: str) -> list[str]:
    return [other for group in GROUPS if word in group for other in group if other != word]


def toy_perturbation(text: Text, seed: str) -> Text:
    """Spells about a third of the words backwards."""
    random = Random(seed)

    def edit(part: str) -> str:
        return " ".join(word[::-1] if random.random() < 0.3 else word for word in part.split())

    return edit(text) if isinstance(text, str) else (edit(text[0]), edit(text[1]))


def toy_attack(classifier: Classifier, examples: Sequence[AttackedExample]) -> list[dict[str, Any]]:
    """Tries four random perturbations of each text."""
    records: list[dict[str, Any]] = []
    for example in examples:
        texts = [
            example.text,
            *(toy_perturbation(example.text, f"{example.id}{n}") for n in "abcd"),
        ]
        wrong = (classifier.logits(texts).argmax(-1) != example.label).tolist()
        outcome = "skipped" if wrong[0] else "succeeded" if any(wrong) else "failed"
        records.append({"outcome": outcome, "perturbed_text": texts[wrong.index(max(wrong))]})
    return records
