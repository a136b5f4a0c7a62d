"""A function's answers to a sample of texts, which show whether it is still the same model.

Its file says little: it may read weights from anywhere. So the store keeps a sample for each state
in which it was met, and results are reused only under a sample that it still reproduces.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from evaluators import PERTURBATIONS, Perturber, Record
from evaluators.protocols import Text
from orchestrator.common.keys import key_of
from orchestrator.data.rows import text_from_json
from orchestrator.sources.base import Sampler
from orchestrator.store.store import Store

SAMPLED_TEXTS = 32
TOLERANCE = 1e-3
"""In probability. Another machine or batch moves it by less."""


def find_witness(store: Store, identity: str, ask: Sampler, texts: Sequence[Text]) -> Record:
    """The stored sample that the model still gives, or else a new one. Nothing is written."""
    stored = store.records(_key(identity), lambda _: True).values() if store.exists else ()
    for witness in stored:
        if _still_holds(witness, ask):
            return witness
    typo, perturber = PERTURBATIONS["typo"](), Perturber()
    batches = [list(texts), [perturber.perturb(typo, text, "witness") for text in texts]]
    answers, again = _answers(ask, batches), _answers(ask, batches)
    witness = {"texts": batches, "answers": answers, "is_random": _differing(answers, again) > 0}
    return {"id": key_of(answers=str(answers), earlier=[w["id"] for w in stored])} | witness


def store_witness(store: Store, identity: str, witness: Record) -> None:
    if witness["id"] not in store.records(_key(identity), lambda _: True):
        store.add_records(_key(identity), [witness])


def _key(identity: str) -> str:
    return key_of(witness=identity)


def _still_holds(witness: Record, ask: Sampler) -> bool:
    batches = [[*map(text_from_json, batch)] for batch in witness["texts"]]
    answers = _answers(ask, batches)
    if not witness["is_random"]:
        return not _differing(witness["answers"], answers)
    # A random model may differ from the sample about as much as it differs from itself.
    itself = _differing(answers, _answers(ask, batches), 0.5)
    return _differing(witness["answers"], answers, 0.5) <= itself + 3 * math.sqrt(2 * itself + 1)


def _answers(ask: Sampler, batches: Sequence[Sequence[Text]]) -> list[Any]:
    """One row for each text, or None. An error counts against an example later, not here."""
    answers: list[Any] = []
    for batch in batches:
        try:
            answers += np.nan_to_num(ask(batch)).tolist()
        except Exception:
            answers += [None] * len(batch)
    return answers


def _differing(first: Sequence[Any], second: Sequence[Any], tolerance: float = TOLERANCE) -> int:
    pairs = (pair for pair in zip(first, second, strict=True) if None not in pair)
    return sum(
        bool(np.argmax(a) != np.argmax(b)) or not np.allclose(a, b, rtol=0, atol=tolerance)
        for a, b in pairs
    )
