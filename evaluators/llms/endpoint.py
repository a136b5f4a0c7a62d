"""Asking an OpenAI-compatible server for finished replies, and keeping them."""

import asyncio
import hashlib
import json
import threading
import time
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from concurrent.futures import wait
from queue import SimpleQueue
from typing import Any
from urllib.parse import urlsplit

from evaluators.llms.completions import CUT_OFF, Reply, differ
from evaluators.llms.connection import Connection, EndpointError, background_loop

Request = Mapping[str, Any]
Suffices = Callable[[Reply], bool]
"""Whether the beginning of a reply says all that is needed."""
PAUSE_AFTER_FAILURE = 60
"""Seconds for which a failure is raised again without asking. Many searches may be waiting."""
PATIENCE_WHEN_STOPPED = 3
"""Seconds to wait for the replies that are on their way, since they are paid for."""
KEPT_REQUESTS = 8
"""So many replies keep their `request`, so that they can be asked for again."""
MORE_TOKENS = (256, 4096)
"""What is added to `max_tokens`, in turn, for a reply that was cut off."""
TOKEN_LIMITS = {"max_tokens", "max_completion_tokens"}


def check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("should be an address such as http://127.0.0.1:8000/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("should have no password or query; name a key with `api_key_env`")
    return url.rstrip("/")


class Endpoint:
    """One model on one server. No request is sent twice: its reply is kept in `replies`.

    It reads no OPENAI_* variable. It retries, with backoff, after a 429, a 5xx, a lost connection
    or a reply that is no answer. `options` go into each request; None takes a field out.
    `take_turn` is called before and while it asks, for `replies` that others add to as well.
    """

    def __init__(
        self,
        url: str,
        model: str,
        *,
        api_key: str | None = None,
        options: Mapping[str, Any] | None = None,
        concurrency: int = 4,
        retries: int = 8,
        timeout: float = 120,
        max_requests: int | None = None,
        replies: MutableMapping[str, Reply] | None = None,
        heartbeat: Callable[[], None] = lambda: None,
        on_failure: Callable[[EndpointError], None] = lambda _: None,
        take_turn: Callable[[], None] = lambda: None,
    ) -> None:
        self.url, self.model = check_url(url), model
        self.replies = {} if replies is None else replies
        self._kept_requests = sum("request" in reply for reply in self.replies.values())
        self._connection = Connection(self.url, api_key, retries, timeout)
        self._options, self._concurrency = options or {}, concurrency
        self._max_requests, self._heartbeat, self._on_failure = max_requests, heartbeat, on_failure
        self._take_turn, self._is_wordy = take_turn, False
        self._failure: tuple[EndpointError, float] | None = None

    def ask(
        self,
        requests: Sequence[Request],
        suffices: Suffices = lambda _: True,
        needs_scores: bool = False,
    ) -> list[Reply]:
        """Each request holds the fields of a chat completion, such as `messages`. A reply that is
        cut off before it `suffices` is asked for with more tokens, unless `options` limit them."""
        bodies = [self._body(request) for request in requests]
        ids = [hashlib.sha256(json.dumps(b, sort_keys=True).encode()).hexdigest() for b in bodies]

        def is_usable(reply: Reply | None) -> bool:
            if reply is None or "end" in reply:
                return reply is not None
            return suffices(reply) and ("tokens" in reply or not needs_scores)

        def missing() -> dict[str, Request]:
            pairs = zip(ids, bodies, strict=True)
            return {i: body for i, body in pairs if not is_usable(self.replies.get(i))}

        if missing():
            self._take_turn()
            try:
                self._check_limits(lacking := missing())
                self._fetch(lacking, suffices, needs_scores, self._keep)
            except EndpointError as error:
                self._on_failure(error)
                raise
        return [self.replies[request_id] for request_id in ids]

    def has_changed(self, replies: Sequence[Reply]) -> bool:
        """Whether it now gives other replies to the requests that these have kept.

        A server may vary even at temperature 0, so only what it says twice alike counts.
        """

        def again(kept: Mapping[str, Reply]) -> dict[str, Reply]:
            found: dict[str, Reply] = {}
            bodies = {name: reply["request"] for name, reply in kept.items()}
            self._fetch(bodies, lambda _: True, False, lambda n, _, new: found.update({n: new}))
            return found

        now = again(stored := {str(number): reply for number, reply in enumerate(replies)})
        changed = again({name: old for name, old in stored.items() if differ(old, now[name])})
        return 4 * sum(not differ(now[name], new) for name, new in changed.items()) > len(replies)

    def failed(self, message: str) -> EndpointError:
        """The error for a reply that cannot be used, which `on_failure` is told of."""
        self._on_failure(error := EndpointError(message))
        return error

    def _body(self, request: Request) -> dict[str, Any]:
        body = {"temperature": 0, **request, **self._options, "model": self.model}
        return {name: value for name, value in body.items() if value is not None}

    def _check_limits(self, bodies: Mapping[str, Request]) -> None:
        if bodies and self._failure and time.monotonic() < self._failure[1]:
            raise self._failure[0].with_traceback(None)
        new = sum(request_id not in self.replies for request_id in bodies)
        if new and self._max_requests is not None and len(self.replies) + new > self._max_requests:
            raise EndpointError(
                f"{self.model} has answered {len(self.replies):,} requests, and {new:,} "
                f"more would pass `max_requests` ({self._max_requests:,}). Raise it and run again: "
                "the replies so far are kept."
            )

    def _keep(self, request_id: str, body: Request, reply: Reply) -> None:
        if self._kept_requests < KEPT_REQUESTS:
            self._kept_requests, reply = self._kept_requests + 1, reply | {"request": body}
        self.replies[request_id] = reply

    def _fetch(
        self,
        bodies: Mapping[str, Request],
        suffices: Suffices,
        needs_scores: bool,
        keep: Callable[[str, Request, Reply], None],
    ) -> None:
        waiting, stop = iter(bodies.items()), threading.Event()
        arrived, failures = SimpleQueue[tuple[str, Request, Reply]](), list[EndpointError]()

        async def work() -> None:
            try:
                for name, body in waiting:
                    arrived.put(
                        (name, body, await self._finished(body, suffices, needs_scores, stop))
                    )
            except EndpointError as error:
                failures.append(error)
                stop.set()

        def collect() -> None:
            while not arrived.empty():
                keep(*arrived.get())

        count, loop = min(self._concurrency, len(bodies)), background_loop()
        workers = [asyncio.run_coroutine_threadsafe(work(), loop) for _ in range(count)]
        try:
            while wait(workers, timeout=1).not_done:
                collect()
                self._take_turn()
                self._heartbeat()
        finally:
            stop.set()
            for worker in wait(workers, PATIENCE_WHEN_STOPPED).not_done:
                worker.cancel()
            collect()
        if failures:
            self._failure = failures[0], time.monotonic() + PAUSE_AFTER_FAILURE
            raise failures[0]
        for worker in workers:
            worker.result()

    async def _finished(
        self, body: Request, suffices: Suffices, needs_scores: bool, stop: threading.Event
    ) -> Reply:
        is_ours = "max_tokens" in body and not TOKEN_LIMITS & self._options.keys()
        # Once a model has needed more tokens, it gets them at once. That changes no finished reply.
        reply: Reply = {}
        for more in (0, *MORE_TOKENS)[self._is_wordy :] if is_ours else (0,):
            longer = {**body, "max_tokens": body["max_tokens"] + more} if more else body
            try:
                reply = await self._connection.reply(longer, needs_scores, stop)
            except EndpointError as error:
                if reply and error.status in (400, 422):  # its context has no room for more
                    break
                raise
            if reply["end"] != CUT_OFF:
                break
            if suffices(reply):
                return {name: value for name, value in reply.items() if name != "end"}
            self._is_wordy = True
        return reply
