"""Keeping a model's thinking apart from its answer."""

import re
from typing import Any

import torch

MARKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<seed:think>": "</seed:think>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
"""What opens a block of thinking, and what closes it."""
OPENING, CLOSING = (re.compile("|".join(map(re.escape, side))) for side in (MARKS, MARKS.values()))
OPENING_TOKENS = 4


def after_thinking(reply: str) -> str:
    """Empty if the thinking has not ended. A template may have opened it, outside the reply."""
    rest = CLOSING.split(reply)[-1]
    return "" if OPENING.match(rest.lstrip()) else rest


def shows_thinking(reply: str) -> bool:
    return after_thinking(reply) != reply


def closing_of(prompt: str) -> str:
    """What ends a block of thinking that this prompt has just opened."""
    opened = next((mark for mark in MARKS if prompt.rstrip().endswith(mark)), None)
    if opened is None:
        return ""
    return ("" if prompt.endswith("\n") else "\n") + f"\n{MARKS[opened]}\n\n"


@torch.no_grad()
def opening_by(model: Any, tokenizer: Any, prompt: str) -> str:
    """The mark with which the model opens a block of its own accord, after this prompt."""
    ids = tokenizer.encode(prompt, add_special_tokens=False)
    start, written = len(ids), ""
    while len(ids) < start + OPENING_TOKENS and any(mark.startswith(written) for mark in MARKS):
        logits = model(input_ids=torch.tensor([ids], device=model.device), use_cache=False).logits
        ids.append(int(logits[0, -1].argmax()))
        if (written := tokenizer.decode(ids[start:]).strip()) in MARKS:
            return written
    return ""
