"""What a server has answered, kept in the store so that no run pays for it again."""

import time
from collections import UserDict
from typing import Any

from evaluators.protocols import Gives
from orchestrator.common.keys import key_of
from orchestrator.store.store import Store

SECONDS_BETWEEN_SAVES = 5


class StoredReplies(UserDict[str, Any]):
    """By request. Only one actor at a time works with a server, so one reading is enough."""

    def __init__(self, store: Store, key: str) -> None:
        super().__init__()
        self._store, self._key, self._saved_at = store, key, time.monotonic()
        self._unsaved: list[dict[str, Any]] = []
        records = store.records(key, lambda _: True)
        self.data.update((request, record["reply"]) for request, record in records.items())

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
