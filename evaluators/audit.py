"""Attacking again what survived, in ways that distorted scores cannot mislead."""

from collections.abc import Callable, Collection, Mapping, Sequence

from evaluators.attacks import Attack, Attacker, Charmer, HardLabel, Outcome
from evaluators.attacks.base import SURVIVED, UNDECIDED
from evaluators.attacks.standard import ProductAttack
from evaluators.models.victim import Victim
from evaluators.protocols import Classifier, Example, Record, Text

AUDIT_VERSION = 1
LABEL_ONLY_BUDGET = 500
"""For an attack that has no budget of its own."""
WORST_CASE_QUERIES = 2000
"""For each attack and example; docs/attacks.md shows what more would gain."""
STILL_STANDING = 0.2
"""For estimates, a guess at the share of examples on which a step spends its whole budget."""
REPLAYED_AT_ONCE = 32
FAILED = Outcome.FAILED.value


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
    calibrated = victim.at_temperature(temperature)

    def at_temperature(attack: Attack, example: Example) -> Record:
        return attacker.search(attack, calibrated, example).run()

    def on_labels(attack: Attack, example: Example) -> Record:
        if _is_exhausted(attack, attacker, victim, example):
            return {"id": example.id, "outcome": FAILED}
        budget = {"query_budget": attack.query_budget or LABEL_ONLY_BUDGET}
        return attacker.search(attack.model_copy(update=budget), victim, example, True).run()

    tries = [("temperature", at_temperature, a) for a in attacks if _may_end_otherwise(a, victim)]
    tries += [("labels_only", on_labels, attack) for attack in attacks]
    records: dict[str, Record] = {}
    standing = list(examples)
    for way, run, attack in tries:
        work = [(attack, example) for example in standing]
        for _, record in attacker.search_all(victim, work, run, heartbeat):
            if record["id"] not in records or record["outcome"] not in SURVIVED:
                records[record["id"]] = record | {"way": way, "attack": attack.name}
        standing = [e for e in standing if records[e.id]["outcome"] in SURVIVED | UNDECIDED]
    return [records[example.id] for example in examples]


def _is_exhausted(attack: Attack, attacker: Attacker, victim: Victim, example: Example) -> bool:
    """Whether the attack has tried all its texts, and each would get the same answer again."""
    if not (isinstance(attack, ProductAttack) and (victim.deterministic or victim.is_random)):
        return False
    size, budget = attack.size_and_budget(attack.texts_of(example.text, attacker))
    return size < budget


def _may_end_otherwise(attack: Attack, victim: Victim) -> bool:
    """Whether its search is worth repeating at another temperature, which changes neither a label
    nor the order of logit margins."""
    if attack.search != "own":
        return False
    same_steps = type(attack) in (Charmer, HardLabel)  # a subclass may steer by something else
    return not (same_steps and victim.deterministic)


def search_worst_case(
    attacker: Attacker,
    classifier: Classifier | Victim,
    attacks: Sequence[Attack],
    examples: Sequence[Example],
    queries: int = WORST_CASE_QUERIES,
    already_proven: Sequence[Collection[str]] = (),
    heartbeat: Callable[[], None] = lambda: None,
) -> list[Record]:
    """Search each attack's edits with `queries`, or with its own budget if that is larger.

    An example is `proven` if it is for every attack. `already_proven` holds, for each attack, the
    ids that need no search.
    """
    victim = Victim.of(classifier)

    def run(attack: Attack, example: Example) -> Record:
        return attacker.search(attack, victim, example).audit(queries)

    records: dict[str, Record] = {
        e.id: {"id": e.id, "outcome": FAILED, "proven": True} for e in examples
    }
    standing = list(examples)
    for attack, proven in zip(attacks, already_proven or [()] * len(attacks), strict=True):
        work = [(attack, example) for example in standing if example.id not in proven]
        for _, record in attacker.search_all(victim, work, run, heartbeat):
            earlier = records[record["id"]]
            if earlier["proven"] or record["outcome"] not in SURVIVED:
                named = {"way": "worst_case", "attack": attack.name}
                records[record["id"]] = {"proven": False} | record | named
        standing = [e for e in standing if records[e.id]["outcome"] in SURVIVED | UNDECIDED]
    return [records[example.id] for example in examples]


def replay(
    classifier: Classifier | Victim,
    example: Example,
    texts: Sequence[Text],
    is_allowed: Callable[[Text], bool] = lambda text: True,
) -> Record:
    """Try adversarial texts that were found against other models."""
    victim = Victim.of(classifier).for_example(example)
    for start in range(0, len(texts), REPLAYED_AT_ONCE):
        batch = texts[start : start + REPLAYED_AT_ONCE]
        for text, prediction in zip(batch, victim.logits(batch).argmax(1).tolist(), strict=True):
            if prediction != example.label and is_allowed(text):
                return {
                    **example._asdict(),
                    "outcome": Outcome.SUCCEEDED.value,
                    "way": "replay",
                    "perturbed_text": text,
                    "perturbed_prediction": prediction,
                }
    return {"id": example.id, "outcome": FAILED}


def replay_within_limits(
    attacker: Attacker,
    classifier: Classifier | Victim,
    attacks: Sequence[Attack],
    examples: Sequence[Example],
    texts: Mapping[str, Sequence[Text]],
    heartbeat: Callable[[], None] = lambda: None,
) -> list[Record]:
    """Replay each example's texts, but only those that one of these attacks could have made."""
    victim = Victim.of(classifier)
    for attack in attacks:
        attacker.prepare(victim, attack)

    def run(_: Attack, example: Example) -> Record:
        limits = [attacker.search(attack, victim, example) for attack in attacks]
        return replay(
            victim, example, texts[example.id], lambda text: any(x.allows(text) for x in limits)
        )

    patient = max(attacks, key=lambda attack: attack.timeout)
    records = dict(attacker.search_all(victim, [(patient, e) for e in examples], run, heartbeat))
    return [records[index] for index in range(len(examples))]
