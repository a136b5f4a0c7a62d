"""Attacking again what survived, in ways that distorted scores cannot mislead."""

from collections.abc import Callable, Sequence

from evaluators.attacks import Attack, Attacker, Outcome
from evaluators.attacks.outcome import SURVIVED, UNDECIDED
from evaluators.inference.victim import Victim
from evaluators.protocols import Classifier, Example, Record, Text

AUDIT_VERSION = 1
LABEL_ONLY_BUDGET = 500
"""For an attack that has no budget of its own."""
REPLAYED_AT_ONCE = 32


def attack_again(
    attacker: Attacker,
    classifier: Classifier | Victim,
    attacks: Sequence[Attack],
    examples: Sequence[Example],
    temperature: float,
    heartbeat: Callable[[], None] = lambda: None,
) -> list[Record]:
    """Each attack on calibrated scores, then at random on labels alone, within the same limits.

    An example gets the record of the first try that broke it, and is then left alone; `way` says
    which that was. One that none broke is undecided if any try was.
    """
    victim = Victim.of(classifier)
    tries = [("temperature", victim.at_temperature(temperature), attack) for attack in attacks]
    for attack in attacks:
        budget = {"query_budget": attack.query_budget or LABEL_ONLY_BUDGET}
        tries.append(("labels_only", victim, attack.model_copy(update=budget)))

    records: dict[str, Record] = {}
    standing = list(examples)
    for way, model, attack in tries:
        work = [(attack, example) for example in standing]
        for _, record in attacker.attack_all(model, work, heartbeat, way == "labels_only"):
            if record["id"] not in records or record["outcome"] not in SURVIVED:
                records[record["id"]] = record | {"way": way, "attack": attack.name}
        standing = [e for e in standing if records[e.id]["outcome"] in SURVIVED | UNDECIDED]
    return [records[example.id] for example in examples]


def replay(classifier: Classifier | Victim, example: Example, texts: Sequence[Text]) -> Record:
    """Try adversarial texts that were found against other models."""
    victim = Victim.of(classifier)
    for start in range(0, len(texts), REPLAYED_AT_ONCE):
        batch = texts[start : start + REPLAYED_AT_ONCE]
        for text, prediction in zip(batch, victim.logits(batch).argmax(1).tolist(), strict=True):
            if prediction != example.label:
                return {
                    **example._asdict(),
                    "outcome": Outcome.SUCCEEDED.value,
                    "way": "replay",
                    "perturbed_text": text,
                    "perturbed_prediction": prediction,
                }
    return {"id": example.id, "outcome": Outcome.FAILED.value}
