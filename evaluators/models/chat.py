"""Chat templates."""

from collections.abc import Sequence
from datetime import date
from typing import Any


def chat_messages(request: str, system: str | None = None) -> list[dict[str, str]]:
    turns = [("system", system), ("user", request)] if system else [("user", request)]
    return [{"role": role, "content": content} for role, content in turns]


def render_chat(tokenizer: Any, turns: Sequence[dict[str, str]], opens_reply: bool = True) -> str:
    return tokenizer.apply_chat_template(
        turns,
        tokenize=False,
        add_generation_prompt=opens_reply,
        # Some templates print today's date, which would change the results from day to day.
        strftime_now=date(2025, 1, 1).strftime,
        enable_thinking=False,
    )
