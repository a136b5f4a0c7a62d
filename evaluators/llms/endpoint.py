"""Asking an OpenAI-compatible server, through the official client."""

import hashlib
import json
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

Request = Mapping[str, Any]
Reply = dict[str, Any]
"""`text`, and where the server gave them `tokens`: for each, the token and its log-probability,
followed by the same for the likeliest other tokens."""
PAUSE_AFTER_FAILURE = 60
"""Seconds for which a failure is raised again without asking. Many searches may be waiting."""
KEPT_REQUESTS = 8
"""So many replies keep their `request`, so that they can be asked for again."""
REFUSAL_CODES = ("content_filter", "content_policy_violation", "invalid_prompt")
CURES = {
    401: "Check the key, and `api_key_env`.",
    403: "Check the key, and `api_key_env`.",
    404: "Check `model`, and that `endpoint` is the API's root, which often ends in /v1.",
    429: "Lower `concurrency` or raise `retries`, and check the account's quota.",
}


class EndpointError(Exception):
    """No reply could be had. Those that had arrived are kept."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("should be an address such as http://127.0.0.1:8000/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("should have no password or query; name a key with `api_key_env`")
    return url.rstrip("/")


class Endpoint:
    """One model on one server. No request is sent twice: its reply is kept in `replies`.

    The client gets only these arguments, and no OPENAI_* variable. It retries, with backoff, after
    a 429, a 5xx or a lost connection. `options` go into each request; None takes a field out.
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
    ) -> None:
        self.url, self.model = check_url(url), model
        self.replies = {} if replies is None else replies
        self._kept_requests = sum("request" in reply for reply in self.replies.values())
        self._key, self._options = (api_key or "").strip(), options or {}
        if not (self._key.isascii() and self._key.isprintable()):
            raise EndpointError("The API key has a line break or another character that none has.")
        self._concurrency, self._retries, self._timeout = concurrency, retries, timeout
        self._max_requests, self._heartbeat, self._on_failure = max_requests, heartbeat, on_failure
        self._failure: tuple[EndpointError, float] | None = None

    def ask(self, requests: Sequence[Request]) -> list[Reply]:
        """Each request holds the fields of a chat completion, such as `messages`."""
        bodies = [self._body(request) for request in requests]
        ids = [hashlib.sha256(json.dumps(b, sort_keys=True).encode()).hexdigest() for b in bodies]
        if missing := {i: b for i, b in zip(ids, bodies, strict=True) if i not in self.replies}:
            try:
                self._fetch(missing)
            except EndpointError as error:
                self._on_failure(error)
                raise
        return [self.replies[request_id] for request_id in ids]

    def has_changed(self, replies: Sequence[Reply]) -> bool:
        """Whether it now gives other replies to the requests that these have kept.

        A server may vary even at temperature 0, so only what it says twice alike counts.
        """
        now = [self._send(self._client, reply["request"]) for reply in replies]
        changed = [(old, new) for old, new in zip(replies, now, strict=True) if _differ(old, new)]
        steady = (
            not _differ(new, self._send(self._client, old["request"])) for old, new in changed
        )
        return 4 * sum(steady) > len(replies)

    def failed(self, message: str) -> EndpointError:
        """The error for a reply that cannot be used, which `on_failure` is told of."""
        self._on_failure(error := EndpointError(message))
        return error

    def _body(self, request: Request) -> dict[str, Any]:
        body = {"temperature": 0, **request, **self._options, "model": self.model}
        return {name: value for name, value in body.items() if value is not None}

    def _fetch(self, bodies: Mapping[str, dict[str, Any]]) -> None:
        if self._failure and time.monotonic() < self._failure[1]:
            raise self._failure[0].with_traceback(None)
        if self._max_requests is not None and len(self.replies) + len(bodies) > self._max_requests:
            raise EndpointError(
                f"{self.model} has answered {len(self.replies):,} requests, and {len(bodies):,} "
                f"more would pass `max_requests` ({self._max_requests:,}). Raise it and run again: "
                "the replies so far are kept."
            )
        client = self._client
        with ThreadPoolExecutor(self._concurrency) as pool:
            calls = {pool.submit(self._send, client, body): i for i, body in bodies.items()}
            try:
                self._collect(calls, bodies)
            finally:  # what is already on its way is paid for, so wait for it and keep it
                pool.shutdown(cancel_futures=True)
                for call, request_id in calls.items():
                    if not call.cancelled() and not call.exception():
                        self._keep(request_id, bodies[request_id], call.result())

    def _keep(self, request_id: str, body: dict[str, Any], reply: Reply) -> None:
        if self._kept_requests < KEPT_REQUESTS:
            self._kept_requests, reply = self._kept_requests + 1, reply | {"request": body}
        self.replies[request_id] = reply

    def _collect(self, calls: dict[Future[Reply], str], bodies: Mapping[str, Any]) -> None:
        """Keeps each reply as it arrives, and takes its call out of `calls`."""
        while calls:
            under_way = list(islice(calls, 4 * self._concurrency))
            for call in wait(under_way, timeout=1, return_when=FIRST_COMPLETED).done:
                request_id = calls.pop(call)
                self._keep(request_id, bodies[request_id], call.result())
            self._heartbeat()

    @cached_property
    def _client(self) -> Any:
        import openai

        with _without_openai_variables():
            return openai.OpenAI(
                base_url=self.url,
                api_key=self._key or "unused",
                max_retries=self._retries,
                timeout=self._timeout,
                # A redirect would carry the texts to an address that nobody has named.
                http_client=openai.DefaultHttpxClient(follow_redirects=False),
            ).chat.completions.with_raw_response

    def _send(self, client: Any, body: dict[str, Any]) -> Reply:
        import openai

        if self._failure and time.monotonic() < self._failure[1]:
            raise self._failure[0]
        status, response = None, None
        try:
            response = client.create(
                model=body["model"],
                messages=body["messages"],
                extra_body=body,
                extra_headers={} if self._key else {"Authorization": openai.omit},
            )
            return _reply(response.text, response.headers.get("content-type", ""))
        except openai.APIStatusError as error:
            if error.code in REFUSAL_CODES:
                return {"text": ""}
            status = error.status_code
            usual = "Check `options` and the inputs' length." if status < 500 else "Try later."
            fault = f"answered {status}: {self._quoted(error.response.text)}"
            cure = CURES.get(status, usual if status >= 400 else "Give the address it points to.")
        except openai.APITimeoutError:
            fault, cure = f"sent nothing for {self._timeout:g} s", "Raise `timeout`."
        except openai.APIConnectionError as error:
            fault = f"cannot be reached: {self._quoted(str(error.__cause__))}"
            cure = "Is the server running, and open to this machine?"
        except (ValueError, LookupError, TypeError, AttributeError):
            if response is None:
                raise
            fault = f"sent no chat completion, but {self._quoted(response.text)}"
            cure = CURES[404]
        # Outside the handlers, so that no traceback has the server's words with the key in them.
        failure = EndpointError(f"{self.url} {fault}. {cure}", status)
        self._failure = failure, time.monotonic() + PAUSE_AFTER_FAILURE
        raise failure

    def _quoted(self, text: str) -> str:
        return " ".join((text.replace(self._key, "***") if self._key else text).split())[:300]


def _differ(first: Reply, second: Reply) -> bool:
    """In their words, or by 20 points in how likely those were."""
    steps = (reply.get("tokens", ())[:1] for reply in (first, second))
    one, other = (math.exp(sum(step[0][1] or 0 for step in own)) for own in steps)
    return first["text"] != second["text"] or abs(one - other) > 0.2


def _reply(body: str, content_type: str) -> Reply:
    """Some servers, such as `transformers serve`, stream even when they are not asked to."""
    if content_type.startswith("text/event-stream"):
        lines = (line[5:].strip() for line in body.split("\n") if line.startswith("data:"))
        chunks = [json.loads(line) for line in lines if line != "[DONE]"]
        choices = [choice for chunk in chunks for choice in chunk["choices"]]
        if not any(choice.get("finish_reason") for choice in choices):
            raise ValueError("The stream broke off.")
        messages = [choice.get("delta") or {} for choice in choices]
    else:
        choices = [json.loads(body)["choices"][0]]
        messages = [choices[0]["message"]]
    reply: Reply = {"text": "".join(message.get("content") or "" for message in messages)}
    steps = [step for c in choices for step in (c.get("logprobs") or {}).get("content") or ()]
    if any(step.get("top_logprobs") for step in steps):
        reply["tokens"] = [
            [[t["token"], t["logprob"]] for t in (step, *(step.get("top_logprobs") or ()))]
            for step in steps
        ]
    return reply


@contextmanager
def _without_openai_variables() -> Iterator[None]:
    """The client would take keys, an organisation and further headers from them."""
    hidden = {name: os.environ.pop(name) for name in [*os.environ] if name.startswith("OPENAI_")}
    try:
        yield
    finally:
        os.environ.update(hidden)
