"""What a server or a function has answered, kept in the store.

A server's replies are kept so that no run pays for them again. A function's file says little, since
it may read weights from anywhere: so its results are reused only while it reproduces a sample.
"""

import math
import time
from collections import UserDict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from evaluators import PERTURBATIONS, Perturber, Record
from evaluators.protocols import Gives, Text, fields_of, with_fields
from orchestrator.common.keys import key_of
from orchestrator.data.rows import text_from_json
from orchestrator.sources.base import Sampler
from orchestrator.store.lease import Lease
from orchestrator.store.store import Store

SECONDS_BETWEEN_SAVES = 5
SAMPLED_TEXTS = 32
TOLERANCE = 1e-3
"""In probability. Another machine or batch moves it by less."""


class StoredReplies(UserDict[str, Any]):
    """By request. Runs on one store take turns to ask, so none pays for what another has."""

    def __init__(self, store: Store, key: str, pulse: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self._store, self._key, self._saved_at = store, key, time.monotonic()
        self._unsaved: list[dict[str, Any]] = []
        self._lease, self._read = Lease(store.files, key, pulse), set[str]()
        self._read_new()

    def take_turn(self) -> None:
        if self._lease.hold():
            self._read_new()

    def end_turn(self) -> None:
        self.save()
        self._lease.release()

    def _read_new(self) -> None:
        records = self._store.records(self._key, lambda r: "end" in r["reply"], self._read)
        for request, record in records.items():
            if "end" not in self.data.get(request, ()):
                self.data[request] = record["reply"]

    def __setitem__(self, request: str, reply: Any) -> None:
        self.data[request] = reply
        self._unsaved.append({"id": request, "reply": reply})
        if time.monotonic() - self._saved_at > SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        self._store.add_records(self._key, self._unsaved)
        self._unsaved, self._saved_at = [], time.monotonic()


def stored_gives(store: Store, identity: str) -> Gives | None:
    """What a served model gave when the store first met it. Its results rest on that."""
    records = store.records(key_of(gives=identity), lambda _: True) if store.exists else {}
    return records["gives"]["gives"] if records else None


def store_gives(store: Store, identity: str, gives: Gives) -> None:
    if not stored_gives(store, identity):
        store.add_records(key_of(gives=identity), [{"id": "gives", "gives": gives}])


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
    if any(fields := [fields_of(text) for text in texts]):
        witness["fields"] = fields
    return {"id": key_of(answers=str(answers), earlier=[w["id"] for w in stored])} | witness


def store_witness(store: Store, identity: str, witness: Record) -> None:
    if witness["id"] not in store.records(_key(identity), lambda _: True):
        store.add_records(_key(identity), [witness])


def _key(identity: str) -> str:
    return key_of(witness=identity)


def _still_holds(witness: Record, ask: Sampler) -> bool:
    batches = [[*map(text_from_json, batch)] for batch in witness["texts"]]
    if fields := witness.get("fields"):
        batches = [[*map(with_fields, batch, fields)] for batch in batches]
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
