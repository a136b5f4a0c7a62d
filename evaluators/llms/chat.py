"""A model behind an endpoint, as a classifier or a summariser."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from evaluators.llms.answers import Answers, AnswerWords, Reading
from evaluators.llms.completions import CUT_OFF, LOWEST, Reply, steps_of
from evaluators.llms.connection import EndpointError
from evaluators.llms.endpoint import Endpoint, Suffices
from evaluators.models.prompts import Prompt, chat_messages, first_words
from evaluators.models.thinking import after_thinking, shows_thinking
from evaluators.protocols import Gives, Text, parts_of

UNREADABLE = "(unreadable)"
ALTERNATIVES = 5
"""The most that some providers allow. Ask for more with the option `top_logprobs`."""
NARROW_MARGIN = 1e-3
GREETING_TOKENS = 512


class ChatModel:
    def __init__(
        self, endpoint: Endpoint, prompt: str, system: str | None, max_words: int | None
    ) -> None:
        self.endpoint = endpoint
        self._prompt, self._system, self._max_words = Prompt(prompt), system, max_words

    def tokens_read(self, text: Text) -> list[str]:
        """Words, since the server's tokenizer is unknown."""
        return " ".join(self._fields(text)[: len(parts_of(text))]).split()

    def is_truncated(self, text: Text) -> bool:
        return self._fields(text) != self._prompt.fields(text)

    def _fields(self, text: Text) -> list[str]:
        # Braces that name no column belong to the prompt, and use up none of the words.
        whole, fixed = self._prompt.fields(text), self._prompt.unfilled(text)
        counted = ["" if n in fixed else field for n, field in enumerate(whole)]
        kept = first_words(counted, self._max_words)
        return [whole[n] if n in fixed else field for n, field in enumerate(kept)]

    def _ask(self, texts: Sequence[Text], suffices: Suffices, **fields: Any) -> list[Reply]:
        prompts = (self._prompt.fill(self._fields(text)) for text in texts)
        requests = [fields | {"messages": chat_messages(p, self._system)} for p in prompts]
        return self.endpoint.ask(requests, suffices, "logprobs" in fields)


class EndpointClassifier(ChatModel):
    """Its class is the one that its reply names.

    It has one more output than there are classes, for a reply that cannot be read. No example has
    that label, so such a reply is always wrong. With `logprobs` it gives scores, and otherwise
    labels. It is deterministic because the endpoint keeps the first reply to each text.
    """

    deterministic = True

    def __init__(
        self,
        endpoint: Endpoint,
        prompt: str,
        answers: AnswerWords,
        *,
        logprobs: bool = False,
        system: str | None = None,
        max_words: int | None = None,
        max_tokens: int = 16,
        answer_field: str | None = None,
    ) -> None:
        super().__init__(endpoint, prompt, system, max_words)
        self._answers, self.classes = Answers(answers, answer_field), [*answers, UNREADABLE]
        self.gives: Gives = "scores" if logprobs else "labels"
        self._request: dict[str, Any] = {"max_tokens": max_tokens}
        if logprobs:
            self._request |= {"logprobs": True, "top_logprobs": ALTERNATIVES}

    def replies(self, texts: Sequence[Text]) -> list[Reply]:
        return self._ask(texts, lambda r: self._answers.is_settled(r["text"]), **self._request)

    def logits(self, texts: Sequence[Text]) -> np.ndarray:
        rows = np.full((len(texts), len(self.classes)), LOWEST)
        for row, reply in zip(rows, self.replies(texts), strict=True):
            reading = None if reply.get("end") == CUT_OFF else self._answers.read(reply["text"])
            if reading and self.gives == "scores":
                row[:] = self._scores(reply, reading)
            else:
                row[reading.label if reading else -1] = 0
        return rows

    def _scores(self, reply: Reply, reading: Reading) -> np.ndarray:
        """Log-probabilities from the tokens at which the answer parts from the other classes'.

        Each output has that of the likeliest token that leads to it. One that the server did not
        list has that of the least likely token listed, which is the most that it can have.
        """
        scores, written, so_far, least = np.full(len(self.classes), -np.inf), "", 0.0, LOWEST
        for (token, value), *others in _from_answer(reply, reading):
            for other, other_value in others:
                for label in self._answers.begun_by(written + other) or {-1}:
                    scores[label] = max(scores[label], so_far + other_value)
            least = so_far + min([value, *(v for _, v in others)] if others else [LOWEST])
            written, so_far = written + token, so_far + value
            if len(self._answers.begun_by(written)) < 2:
                break
        scores = np.minimum(np.where(np.isinf(scores), least, scores), so_far - NARROW_MARGIN)
        scores[reading.label] = so_far
        return scores


class EndpointSummariser(ChatModel):
    """Summarises by sending each text to an endpoint, in place of `{text}` in the prompt."""

    deterministic = True

    def __init__(
        self,
        endpoint: Endpoint,
        prompt: str = "Summarise this text.\n\n{text}",
        *,
        system: str | None = None,
        max_words: int | None = None,
        max_tokens: int = 128,
    ) -> None:
        super().__init__(endpoint, prompt, system, max_words)
        self._max_tokens = max_tokens

    def with_decoding(self, decoding: Any) -> Self:
        """Of `trainers.Decoding`, the API has only `max_new_tokens`."""
        other = copy.copy(self)
        other._max_tokens = decoding.max_new_tokens or self._max_tokens
        return other

    def summarise(self, texts: Sequence[str]) -> list[str]:
        # A summary may be cut at its limit, as a local one is. Thinking must not use that limit up.
        replies = self._ask(texts, lambda r: bool(r["text"]), max_tokens=self._max_tokens)
        cut = [n for n, reply in enumerate(replies) if reply.get("end", CUT_OFF) == CUT_OFF]
        if cut and (any(map(_has_thought, replies)) or _has_thought(self._greeting())):
            whole = self._ask([texts[n] for n in cut], lambda _: False, max_tokens=self._max_tokens)
            if any(reply["end"] == CUT_OFF for reply in whole):
                raise self.endpoint.failed(
                    f"{self.endpoint.model} thinks before it writes, and its reply was cut off. "
                    "Raise `max_tokens` under `options`."
                )
            for index, reply in zip(cut, whole, strict=True):
                replies[index] = reply
        return [after_thinking(reply["text"]).strip() for reply in replies]

    def _greeting(self) -> Reply:
        """Where a server's template opens the thinking, only a whole reply shows it."""
        return self._ask(["Hello."], lambda _: True, max_tokens=GREETING_TOKENS)[0]


def _has_thought(reply: Reply) -> bool:
    return (
        reply.get("thought")
        or shows_thinking(reply["text"])
        or (not reply["text"] and reply.get("end") == CUT_OFF)
    )


def gives_logprobs(endpoint: Endpoint, prompt: str) -> bool:
    """Finds out with one short request."""
    messages = chat_messages(Prompt(prompt).fill(["Hello.", "Hello."]), None)
    request = {"messages": messages, "max_tokens": 2, "logprobs": True}
    try:
        return "tokens" in endpoint.ask([request | {"top_logprobs": ALTERNATIVES}])[0]
    except EndpointError as error:
        if error.status in (400, 403, 422, 501) and "logprob" in str(error).lower():
            return False
        raise


def _from_answer(reply: Reply, reading: Reading) -> list[Any]:
    """The reply's tokens, from the one in which the answer begins."""
    # The tokens may also cover reasoning that the text leaves out, or a space that it has lost.
    steps = steps_of(reply)
    position = max(0, "".join(step[0][0] for step in steps).rfind(reply["text"])) + reading.start
    for index, step in enumerate(steps):
        position -= len(step[0][0])
        if position < 0:
            return steps[index:]
    return []
