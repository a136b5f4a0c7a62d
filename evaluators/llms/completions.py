"""What a chat completion says, in the forms that servers give it."""

import json
import math
from typing import Any

Reply = dict[str, Any]
"""`text`, and where the server gave them `tokens`: for each, the token and its log-probability,
followed by the same for the likeliest other tokens. `end` is how it ended; without one, it is only
the beginning of a reply. `thought` says that the server kept some thinking apart from the text."""
FINISHED, CUT_OFF, REFUSED = "stop", "length", "refused"
ENDINGS = {
    FINISHED: "stop eos eos_token end_turn stop_sequence complete finished normal tool_calls",
    CUT_OFF: "length max_tokens model_length",
    REFUSED: "content_filter safety recitation sensitive refusal prohibited_content blocklist",
}
LOWEST = -30.0
"""The least score, as a log-probability."""
UNKNOWN = -9999
"""What servers write, besides null, for a log-probability that they do not have."""


class NoAnswer(Exception):
    """The server has sent something other than the model's words. Another try may get them."""

    def __init__(self, fault: str, error: Any = None) -> None:
        super().__init__(fault)
        self.error = error


def read_completion(body: str, content_type: str) -> Reply:
    """Some servers, such as `transformers serve`, stream even when they are not asked to."""
    is_stream = content_type.startswith("text/event-stream")
    lines = (line[5:].strip() for line in body.split("\n") if line.startswith("data:"))
    chunks = [json.loads(part) for part in (lines if is_stream else [body]) if part != "[DONE]"]
    choices = [choice for chunk in chunks for choice in (chunk.get("choices") or ())[:1]]
    if error := next((part["error"] for part in (*chunks, *choices) if part.get("error")), None):
        raise NoAnswer("an error in place of a reply", error)
    if not any("choices" in chunk for chunk in chunks):
        raise ValueError("It is no chat completion.")
    messages = [choice.get("delta") or choice.get("message") or {} for choice in choices]
    text = "".join(_text(message.get("content")) for message in messages)
    reason = next((c["finish_reason"] for c in reversed(choices) if c.get("finish_reason")), None)
    if not reason and (is_stream or not text):
        raise NoAnswer("an empty or unfinished reply")
    name = str(reason or FINISHED).lower().partition(":")[0]
    if not (end := next((end for end, names in ENDINGS.items() if name in names.split()), None)):
        raise NoAnswer("a reply that did not finish")
    if end == REFUSED or any(message.get("refusal") for message in messages):
        return {"text": "", "end": REFUSED}
    reply: Reply = {"text": text, "end": end}
    if any(
        m.get("reasoning_content") or m.get("reasoning") or _has_other_parts(m) for m in messages
    ):
        reply["thought"] = True
    steps = [step for c in choices for step in (c.get("logprobs") or {}).get("content") or ()]
    if any(step.get("top_logprobs") for step in steps):
        reply["tokens"] = [
            [[t["token"], t["logprob"]] for t in (step, *(step.get("top_logprobs") or ()))]
            for step in steps
        ]
    return reply


def _text(content: str | list[dict[str, Any]] | None) -> str:
    """A list of parts may also hold thoughts."""
    if not isinstance(content, list):
        return content or ""
    return "".join(p["text"] for p in content if p.get("type") == "text" and not p.get("thought"))


def _has_other_parts(message: dict[str, Any]) -> bool:
    return isinstance(parts := message.get("content"), list) and not all(_text([p]) for p in parts)


def steps_of(reply: Reply) -> list[list[tuple[str, float]]]:
    """Its `tokens` as plain text, each with a log-probability that can be used."""
    from tokenizers.decoders import ByteLevel

    steps, text = reply.get("tokens", ()), reply["text"]
    are_bytes = text.strip() not in "".join(step[0][0] for step in steps).replace("▁", " ")

    def plain(piece: str) -> str:
        """Some servers list the tokenizer's own pieces, with its marks for spaces and bytes."""
        is_raw = are_bytes or (piece.startswith(("Ġ", "Ċ")) and piece[0] not in text)
        return (ByteLevel().decode([piece]) if is_raw else piece).replace("▁", " ")

    found = []
    for (token, value), *listed in steps:
        others = [
            (plain(t), max(UNKNOWN if v is None else v, LOWEST)) for t, v in listed if t != token
        ]
        if value is None or value <= UNKNOWN:  # it was chosen, so it has what the others leave
            shares = [math.exp(v) for _, v in others]
            value = math.log(max([1 - sum(shares), *shares]))
        found.append([(plain(token), max(value, LOWEST)), *others])
    return found


def differ(first: Reply, second: Reply) -> bool:
    """In their words, as far as both are known, or by 20 points in how likely those were."""
    beginnings = (len(reply["text"]) for reply in (first, second) if reply.get("end") != FINISHED)
    known = min(filter(None, beginnings), default=None)
    one, other = (math.exp(sum(s[0][1] for s in steps_of(r)[:1])) for r in (first, second))
    return first["text"][:known] != second["text"][:known] or abs(one - other) > 0.2
