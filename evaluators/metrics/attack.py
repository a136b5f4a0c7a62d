from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

import numpy as np

from evaluators.attacks.base import SURVIVED, UNDECIDED, Outcome
from evaluators.bounds import least_share
from evaluators.protocols import Record


def attack_metrics(records: Sequence[Record]) -> dict[str, float]:
    """An undecided example counts against accuracy, and is left out of success rate and queries.

    Those two are absent when no example was attacked to its end.
    """
    counts = Counter(record["outcome"] for record in records)
    metrics = {
        "accuracy": sum(counts[outcome] for outcome in SURVIVED) / len(records),
        "examples": len(records),
        "out_of_budget": counts[Outcome.OUT_OF_BUDGET],
        "undecided": sum(counts[outcome] for outcome in UNDECIDED),
    }
    attacked = [r for r in records if r["outcome"] in SURVIVED | {Outcome.SUCCEEDED}]
    if attacked:
        metrics["success_rate"] = counts[Outcome.SUCCEEDED] / len(attacked)
        metrics["queries"] = fmean(record["queries"] for record in attacked)
    if any("proven" in record for record in records):
        metrics |= proof_metrics(records)
    if passes := [record["forward_passes"] for record in attacked if "forward_passes" in record]:
        metrics["forward_passes"] = fmean(passes)
    return metrics


def proof_metrics(records: Sequence[Record]) -> dict[str, float]:
    """Of a worst-case search. `unprovable` counts those that it finished but could not prove."""
    proven = proofs([records])
    finished = sum(record["outcome"] == Outcome.FAILED for record in records)
    return proven_metrics(proven) | {"unprovable": finished - int(proven.sum())}


def validity_metrics(
    records: Sequence[Record], as_cosine: Callable[[float], float] = float
) -> dict[str, float]:
    """Means over the successes. `similarity` is absent if the attack ran without the encoder."""
    successes = [record for record in records if record["outcome"] == Outcome.SUCCEEDED]
    if not successes:
        return {}
    metrics = {"words_changed": fmean(record["words_changed"] for record in successes)}
    similarities = [record["similarity"] for record in successes]
    if None not in similarities:
        metrics["similarity"] = fmean(map(as_cosine, similarities))
    return metrics


def all_attacks_metrics(attacks: Iterable[Sequence[Record]]) -> dict[str, float]:
    """Over the same examples. One is undecided if no attack broke it and some did not finish."""
    outcomes = defaultdict(set)
    for records in attacks:
        for record in records:
            outcomes[record["id"]].add(record["outcome"])
    survived = sum(seen <= SURVIVED for seen in outcomes.values())
    unbroken = sum(seen <= SURVIVED | UNDECIDED for seen in outcomes.values())
    return {
        "accuracy": survived / len(outcomes),
        "examples": len(outcomes),
        "undecided": unbroken - survived,
    }


def proofs(by_attack: Iterable[Sequence[Record]]) -> np.ndarray:
    proven = [[record.get("proven", False) for record in records] for records in by_attack]
    return np.all(proven, axis=0).astype(float)


def survival(by_attack: Iterable[Sequence[Record]]) -> np.ndarray:
    survived = [[record["outcome"] in SURVIVED for record in records] for records in by_attack]
    return np.all(survived, axis=0).astype(float)


def undecided_among(by_attack: Sequence[Sequence[Record]]) -> np.ndarray:
    """The examples that nothing broke, and on which some search did not finish."""
    unbroken = [[r["outcome"] in SURVIVED | UNDECIDED for r in records] for records in by_attack]
    return np.all(unbroken, axis=0) - survival(by_attack)


def proven_metrics(proven: np.ndarray) -> dict[str, float]:
    return {
        "proven": float(proven.mean()),
        "guarantee": least_share(int(proven.sum()), len(proven)),
    }
