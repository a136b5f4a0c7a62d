"""Getting one reply from a server: its time limit, its retries, and keeping the key secret."""

import asyncio
import html
import random
import re
import threading
from collections.abc import Mapping
from functools import cache, cached_property
from itertools import count, groupby
from typing import Any
from urllib.parse import unquote

from evaluators.llms.completions import REFUSED, NoAnswer, Reply, read_completion

FIRST_WAIT, LONGEST_WAIT, LONGEST_ASKED_WAIT = 0.5, 8, 120
REFUSAL = re.compile(r"""code['"]: ?['"](content_filter|content_policy_violation|invalid_prompt)""")
QUOTA = re.compile(r"insufficient_(quota|balance|credits)|per[ -]?day", re.IGNORECASE)
NO_QUOTA = "The account's quota or credit is used up. Add to it, or run again when it is renewed."
NO_SCORES = "Set `logprobs: false` to score it by its labels."
CURES = {
    401: "Check the key, and `api_key_env`.",
    403: "Check the key, and `api_key_env`.",
    404: "Check `model`, and that `endpoint` is the API's root, which often ends in /v1.",
    429: "Lower `concurrency`, or raise `retries`.",
}
TELLING_PART = 8
"""So many characters of a key in a row are hidden. A shorter key is a placeholder like EMPTY."""


class EndpointError(Exception):
    """No reply could be had. Those that had arrived are kept."""

    def __init__(self, message: str, status: int | None = None, may_pass: bool = False) -> None:
        super().__init__(message)
        self.status, self.may_pass = status, may_pass
        self.wait: float | None = None
        """The seconds that the server has asked for."""


@cache
def background_loop() -> asyncio.AbstractEventLoop:
    """Unlike a blocked thread, a request on it can be cancelled. A notebook has its own loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


class Connection:
    def __init__(self, url: str, key: str | None, retries: int, timeout: float) -> None:
        self._url, self._key = url, (key or "").strip()
        self._retries, self._timeout = retries, timeout
        if not (self._key.isascii() and self._key.isprintable()):
            raise EndpointError("The API key has a line break or another character that none has.")

    async def reply(
        self, body: Mapping[str, Any], needs_scores: bool, stop: threading.Event
    ) -> Reply:
        """After `stop` nothing more is sent."""
        for attempt in count():
            if stop.is_set():
                break
            try:
                return await self._try(body, needs_scores)
            except EndpointError as error:
                if not error.may_pass or attempt == self._retries:
                    raise
                usual = min(FIRST_WAIT * 2**attempt, LONGEST_WAIT) * random.SystemRandom().uniform(
                    0.75, 1
                )
                if not attempt and error.status != 429:  # most faults are one of a kind
                    usual /= 10
                await asyncio.sleep(usual if error.wait is None else error.wait)
        raise asyncio.CancelledError

    @cached_property
    def _client(self) -> Any:
        """It follows no redirect, which would carry the texts to an address that nobody named."""
        import httpx2

        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=None)
        return httpx2.AsyncClient(headers=headers, timeout=None, limits=limits)

    async def _try(self, body: Mapping[str, Any], needs_scores: bool) -> Reply:
        import httpx2

        client = self._client
        try:
            async with asyncio.timeout(self._timeout):  # a client's own limit is for each read
                response = await client.post(f"{self._url}/chat/completions", json=body)
        except TimeoutError:
            fault = f"sent no whole reply in {self._timeout:g} s. Raise `timeout`."
        except httpx2.RequestError as error:
            cause = self._quoted(str(error) or type(error).__name__)
            fault = f"cannot be reached: {cause}. Is the server running, and open to this machine?"
        else:
            found = self._read(response, needs_scores)
            if isinstance(found, dict):
                return found
            found.wait = _asked_wait(response.headers)
            raise found
        # Outside the handlers, so that no traceback has the server's words with the key in them.
        raise EndpointError(f"{self._url} {fault}", may_pass=True)

    def _read(self, response: Any, needs_scores: bool) -> Reply | EndpointError:
        status, said = response.status_code, response.text
        if not response.is_success:
            return self._refusal(status, f"answered {status}", said)
        try:
            reply = read_completion(said, response.headers.get("content-type", ""))
        except NoAnswer as fault:
            code = fault.error.get("code") if isinstance(fault.error, dict) else None
            status = int(str(code)) if re.fullmatch(r"[45]\d\d", str(code)) else 500
            return self._refusal(status, f"sent {fault}", str(fault.error or said))
        except (ValueError, LookupError, TypeError, AttributeError):
            message = f"{self._url} sent no chat completion, but {self._quoted(said)}. {CURES[404]}"
            return EndpointError(message, may_pass=said.lstrip()[:1] in "{d")  # JSON, cut short
        if needs_scores and reply["text"].strip() and "tokens" not in reply:
            message = f"{self._url} sent a reply without log-probabilities. {NO_SCORES}"
            return EndpointError(message, may_pass=True)
        spelt = "".join(step[0][0] for step in reply.get("tokens", ()))
        if self._hidden(spelt) != spelt:
            reply["tokens"] = []
        return reply | {"text": self._hidden(reply["text"])}

    def _refusal(self, status: int, fault: str, said: str) -> Reply | EndpointError:
        if REFUSAL.search(said):
            return {"text": "", "end": REFUSED}
        usual = "Check `options` and the inputs' length." if status < 500 else "Try later."
        cure = CURES.get(status, usual if status >= 400 else "Give the address it points to.")
        if is_spent := status == 402 or (status == 429 and bool(QUOTA.search(said))):
            cure = NO_QUOTA
        may_pass = not is_spent and (status in (408, 409, 429) or status >= 500)
        return EndpointError(f"{self._url} {fault}: {self._quoted(said)}. {cure}", status, may_pass)

    def _quoted(self, text: str) -> str:
        """JSON, addresses and pages each escape some of a key's characters in their own way."""
        text = re.sub(r"\\+u00([0-9a-fA-F]{2})", r"%\1", text[:10_000])
        text = html.unescape(unquote(text.replace("\\/", "/")))
        return " ".join(self._hidden(text).split())[:300]

    def _hidden(self, text: str) -> str:
        """Parts of the key too, since a reply may be cut off within it."""
        size = TELLING_PART
        starts = [n for n in range(len(text) - size + 1) if text[n : n + size] in self._key]
        secret = {start + step for start in starts for step in range(size)}
        runs = groupby(enumerate(text), lambda place: place[0] in secret) if secret else None
        return (
            text
            if runs is None
            else "".join(
                "***" if is_secret else "".join(c for _, c in run) for is_secret, run in runs
            )
        )


def _asked_wait(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return min(float(headers[name]) * unit, LONGEST_ASKED_WAIT)
    return None
