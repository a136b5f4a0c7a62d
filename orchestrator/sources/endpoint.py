"""A model behind an OpenAI-compatible API, as a classifier or a summariser."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, JsonValue, field_validator

from evaluators.llms import Endpoint, EndpointClassifier, EndpointError, EndpointSummariser
from evaluators.llms.chat import UNREADABLE, gives_logprobs
from evaluators.llms.endpoint import KEPT_REQUESTS, check_url
from evaluators.protocols import Gives, Text
from orchestrator.common.errors import InputError
from orchestrator.common.keys import key_of
from orchestrator.sources.base import AskedSource, Label, Loading, Name, Server, Task

CONNECTION = ("concurrency", "retries", "timeout", "max_requests")
RESERVED_OPTIONS = ("model", "messages", "stream", "logprobs", "n")
RETRIES_AT_PLANNING = 2


class EndpointSource(AskedSource):
    key = "endpoint"
    version = 2
    not_in_key: ClassVar = frozenset({"display", "threshold", "api_key_env", *CONNECTION})
    not_in_key_at: ClassVar = {"revision": None, "answer_field": None}
    no_answer = UNREADABLE
    length_unit = "words"

    endpoint: str = Field(description="The API's root, as in http://127.0.0.1:8000/v1.")
    model: Name = Field(description="As the server names it.")
    revision: Label | None = Field(
        default=None, description="Any name. Change it when the server's model has changed."
    )
    api_key_env: str | None = Field(default=None, description="The variable that holds the key.")
    logprobs: bool | None = Field(
        default=None, description="Whether it gives scores. Left out, one request finds out."
    )
    answer_field: Name | None = Field(
        default=None, description="Where a reply is JSON, the field that holds the answer."
    )
    options: dict[str, JsonValue] = Field(
        default={}, description="Further fields of each request. Null takes one out."
    )
    concurrency: int = Field(default=4, ge=1, le=512, description="Requests at once, in all.")
    retries: int = Field(default=8, ge=0, description="After a fault that may pass, such as a 429.")
    timeout: float = Field(default=120, gt=0, description="Seconds for one request.")
    max_requests: int = Field(
        default=100_000, ge=0, description="The most replies to pay for, over all runs."
    )

    @field_validator("endpoint")
    @classmethod
    def _check_endpoint(cls, url: str) -> str:
        return check_url(url)

    @field_validator("api_key_env")
    @classmethod
    def _check_variable(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise ValueError("should be the name of an environment variable, not the key itself")
        return name

    @field_validator("options")
    @classmethod
    def _check_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        if reserved := [name for name in RESERVED_OPTIONS if name in options]:
            raise ValueError(f"cannot set {reserved[0]!r}, which the entry's other keys decide")
        return options

    @property
    def name(self) -> str:
        return self.model

    @property
    def server(self) -> Server:
        # Not the entry's whole key: other `answers` or another defence can use the same replies.
        asked = [self.endpoint, self.model, self.wording, self.options]
        replies = key_of(replies=[*asked, self.revision] if self.revision else asked)
        return Server(self.endpoint, replies, self.max_requests)

    def check(self, task: Task) -> None:
        super().check(task)
        if task.classes:
            return
        if self.answer_field:
            raise InputError(
                f"{task.dataset} has summaries, and `answer_field` makes {task.model} a "
                "classifier. Leave `answer_field` out, or `exclude` the pair."
            )
        if unsent := [name for name in task.generation if name != "decoding.max_new_tokens"]:
            raise InputError(
                f"an endpoint has no {unsent[0]}: it takes its entry's `prompt` and `options`, "
                f"and decoding.max_new_tokens. Unset it for {task.model} under `overrides`."
            )

    def recheck(self, replies: Mapping[str, Any], secret: str | None) -> str | None:
        kept = [r for r in replies.values() if "request" in r and r["text"]][:KEPT_REQUESTS]
        unchecked = f"The stored replies of {self.model} are used unchecked, since"
        if len(replies) + 2 * len(kept) > self.max_requests:
            return f"{unchecked} `max_requests` leaves no room to ask again."
        try:
            has_changed = self._endpoint(secret, retries=0).has_changed(kept)
        except EndpointError as error:
            return f"{unchecked} {error}"
        if has_changed:
            raise InputError(
                f"{self.model} at {self.endpoint} no longer gives the replies that are stored for "
                "it. Give its entry a new `revision` to ask it afresh; `orchestrator report` "
                "still shows the old results."
            )
        return None

    def secret(self) -> str | None:
        key = os.environ.get(self.api_key_env, "") if self.api_key_env else None
        if key == "":
            # Not named, in case the key itself was written there.
            raise InputError("the variable that `api_key_env` names is not set here. Export it.")
        return key

    def gives(self, paths: Callable[[], Mapping[str, Path]], texts: Sequence[Text]) -> Gives:
        has_scores = self.logprobs
        if has_scores is None and (self.answers or "{choices}" in self.prompt):
            try:
                endpoint = self._endpoint(self.secret(), retries=RETRIES_AT_PLANNING)
                has_scores = gives_logprobs(endpoint, self.prompt)
            except EndpointError as error:
                raise InputError(f"{error} To plan without a request, set `logprobs`.") from None
        return "scores" if has_scores else "labels"

    def load(self, loading: Loading) -> EndpointClassifier | EndpointSummariser:
        endpoint = self._endpoint(
            loading.secret,
            **self.model_dump(include=set(CONNECTION) - {"timeout"}),
            replies=loading.replies,
            heartbeat=loading.heartbeat,
            on_failure=loading.on_failure,
            take_turn=loading.take_turn,
        )
        shared: dict[str, Any] = {"system": self.system, "max_words": loading.max_length}
        if not (answers := self.answers_for(loading)):
            return EndpointSummariser(endpoint, self.prompt, **shared)
        shared |= {"logprobs": loading.gives == "scores", "answer_field": self.answer_field}
        return EndpointClassifier(endpoint, self.prompt, answers, **shared)

    def _endpoint(self, key: str | None, **more: Any) -> Endpoint:
        shared: dict[str, Any] = {"options": self.options, "timeout": self.timeout}
        return Endpoint(self.endpoint, self.model, api_key=key, **shared, **more)
