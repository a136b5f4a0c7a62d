"""Putting a user's text into a prompt and a chat template, the same way wherever it is done."""

import re
from collections.abc import Sequence
from datetime import date
from typing import Any, NamedTuple

from jinja2 import TemplateError

from evaluators.models.loading import ModelError
from evaluators.models.thinking import closing_of, opening_by
from evaluators.models.tokens import common_length, token_offsets
from evaluators.protocols import LETTERS, Text, fields_of, parts_of, with_fields

FIELDS = ("{text}", "{text_pair}")
PLACEHOLDER = re.compile(r"(\{text\}|\{text_pair\}|(?<!\{)\{[^\W\d_]\w*\})")
MARK = "@@mark@@"
REQUEST = "Summarise this text.\n\n{text}"
QUESTION = "Answer the question with the shortest possible phrase.\n\n{}Question: {{text}}\nAnswer:"
DATE_CODES = [f"%{code}" for code in (*"aAbBdeFHIjmMpSTyY", "-d", "-m")]
FIXED_DATE = (
    "{% macro strftime_now(form) %}{{ form"
    + "".join(f"|replace({code!r}, {date(2025, 1, 1).strftime(code)!r})" for code in DATE_CODES)
    + " }}{% endmacro %}{{ '' }}"
)
"""Some templates print today's date, which would change the results from day to day."""


def named_columns(template: str) -> list[str]:
    """Its placeholders other than the text's, without their braces."""
    return [
        name[1:-1] for name in dict.fromkeys(PLACEHOLDER.findall(template)) if name not in FIELDS
    ]


def _shown(value: str | list[str]) -> str:
    if isinstance(value, str):
        return value
    return "\n".join(f"{letter}. {choice}" for letter, choice in zip(LETTERS, value, strict=False))


class Prompt:
    """`{text}`, `{text_pair}` and a row's other fields are filled in. Other braces are text."""

    def __init__(self, template: str) -> None:
        if FIELDS[0] not in template:
            raise ValueError("the prompt needs {text} where the input goes")
        self.parts = PLACEHOLDER.split(template)
        """Fixed text at the even positions, and placeholders between."""
        self.takes_pairs, self._columns = FIELDS[1] in template, named_columns(template)
        self._names = [*FIELDS[: 1 + self.takes_pairs], *(f"{{{n}}}" for n in self._columns)]

    def fields(self, text: Text) -> list[str]:
        """The text or the two of a pair, and then the columns that the prompt names."""
        fields, row = list(parts_of(text)), fields_of(text)
        if self.takes_pairs and len(fields) == 1:
            raise ValueError("The prompt has {text_pair}, and the input is a single text.")
        if len(fields) > 1 and not self.takes_pairs:
            raise ValueError("The input is a pair of texts, and the prompt has no {text_pair}.")
        return fields + [_shown(row.get(name, f"{{{name}}}")) for name in self._columns]

    def unfilled(self, text: Text) -> set[int]:
        """The positions in `fields` of the columns that this text lacks."""
        columns = enumerate(self._columns, 1 + self.takes_pairs)
        return {position for position, name in columns if name not in fields_of(text)}

    def filled_parts(self, fields: Sequence[str]) -> list[str]:
        values = dict(zip(self._names, fields, strict=False))
        return [values.get(part, "") if n % 2 else part for n, part in enumerate(self.parts)]

    def fill(self, fields: Sequence[str]) -> str:
        return "".join(self.filled_parts(fields))


def shortened(fields: Sequence[str], ends: Sequence[Sequence[int]], limit: int) -> list[str]:
    """The fields with at most `limit` units together, cutting the longer one first.

    `ends` has, for each field, the offset at which each of its tokens or words ends.
    """
    kept = [len(offsets) for offsets in ends]
    if sum(kept) <= limit:
        return list(fields)
    room = limit
    for place, index in enumerate(sorted(range(len(kept)), key=kept.__getitem__)):
        kept[index] = min(kept[index], room // (len(kept) - place))
        room -= kept[index]
    return [
        field if count == len(offsets) else field[: offsets[count - 1] if count else 0]
        for field, offsets, count in zip(fields, ends, kept, strict=True)
    ]


def first_words(fields: Sequence[str], limit: int | None) -> list[str]:
    ends = [[word.end() for word in re.finditer(r"\S+", field)] for field in fields]
    return shortened(fields, ends, limit) if limit else list(fields)


def chat_messages(request: str, system: str | None = None) -> list[dict[str, str]]:
    turns = [("system", system), ("user", request)] if system else [("user", request)]
    return [{"role": role, "content": content} for role, content in turns]


def render_chat(tokenizer: Any, request: str, system: str | None = None) -> tuple[str, str]:
    """The request in the chat template, up to where the answer itself begins; and any space that
    the template puts before that."""
    turns = chat_messages(request, system)
    if system and not _shows_system(tokenizer):
        turns = chat_messages(f"{system}\n\n{request}")
    asked = _rendered(tokenizer, turns, opens_reply=True)
    answered = _rendered(tokenizer, [*turns, {"role": "assistant", "content": MARK}])
    before, found, _ = answered.rpartition(MARK)
    header = before.removeprefix(asked) if found and before.startswith(asked) else ""
    if header.strip():  # such as the name of a channel, or an empty block of thinking
        return before.rstrip(" "), before[len(before.rstrip(" ")) :]
    return (asked + closing, "") if (closing := closing_of(asked)) else (asked, header)


def stop_thinking(model: Any, tokenizer: Any) -> None:
    """A model may think whatever its template says. Then the template gets an empty block."""
    if model.config.is_encoder_decoder or not tokenizer.chat_template:
        return
    if opening := opening_by(
        model, tokenizer, render_chat(tokenizer, REQUEST.format(text="Hello."))[0]
    ):
        template = tokenizer.get_chat_template().removesuffix("\n")
        tokenizer.chat_template = f"{template}{{{{ {opening!r} if add_generation_prompt }}}}"


def _shows_system(tokenizer: Any) -> bool:
    """Some templates refuse a system turn, and some leave it out."""
    try:
        return MARK in _rendered(tokenizer, chat_messages("Hello.", MARK), opens_reply=True)
    except TemplateError:
        return False


def _rendered(tokenizer: Any, turns: Sequence[dict[str, str]], opens_reply: bool = False) -> str:
    template = tokenizer.get_chat_template()
    return tokenizer.apply_chat_template(
        turns,
        chat_template=FIXED_DATE + template if "strftime_now" in template else template,
        tokenize=False,
        add_generation_prompt=opens_reply,
        enable_thinking=False,
    )


class PromptIds(NamedTuple):
    ids: list[int]
    truncated: bool


class TargetTokens(NamedTuple):
    ids: list[int]
    offsets: list[int | None]
    """The offset of each token's last character; None for a special token."""
    truncated: bool


class Prompter:
    """Truncation shortens the longest field alone. The instruction and the template stay whole."""

    def __init__(
        self, tokenizer: Any, config: Any, max_length: int, instruction: str | None
    ) -> None:
        self.tokenizer, self._max_length = tokenizer, max_length
        self.is_causal = not config.is_encoder_decoder
        self._is_chat = self.is_causal and bool(tokenizer.chat_template)
        if self.is_causal:
            default = REQUEST if self._is_chat else f"{REQUEST}\n\nSummary:"
        else:
            default = "summarize: {text}" if "t5" in config.model_type else FIELDS[0]
        self.instruction = instruction or default
        self._prompt = Prompt(self.instruction)
        self._room = max_length - len(self._render([]))
        if self._room < 1:
            raise ModelError(
                f"The instruction and its template take {max_length - self._room} tokens, which "
                f"leaves none of {max_length} for the document. Raise training.max_length."
            )

    def prompt(self, document: str) -> PromptIds:
        fields = self._prompt.fields(document)
        if len(fields) > 1 and len(ids := self._render(fields)) <= self._max_length:
            return PromptIds(ids, False)
        whole = fields[longest := max(range(len(fields)), key=lambda n: len(fields[n]))]
        spans = token_offsets(self.tokenizer, whole)[1]
        kept = min(len(spans), self._room)
        while True:  # tokens can merge or part where the document meets the instruction
            end = len(whole) if kept == len(spans) else spans[kept][0]
            fields[longest] = whole[:end] if kept else ""
            if len(ids := self._render(fields)) <= self._max_length:
                return PromptIds(ids or [self.tokenizer.eos_token_id], kept < len(spans))
            if not kept:
                raise ModelError(f"A row's fields do not fit in {self._max_length} tokens.")
            kept = max(0, kept - (len(ids) - self._max_length))

    def document_span(self, ids: list[int], document: str = "") -> slice:
        """Where the document lies in a prompt's tokens."""
        fields = fields_of(document)
        template = self.prompt(with_fields("", fields)).ids if fields else self._render([])
        start = common_length([ids, template])
        return slice(start, len(ids) - common_length([ids[start:][::-1], template[start:][::-1]]))

    def target(self, text: str, max_length: int) -> TargetTokens:
        """It ends with the end token, even if truncated."""
        lead = " " if self.is_causal and not self._is_chat else ""
        ids, spans = token_offsets(self.tokenizer, lead + text, special=not self.is_causal)
        offsets = [end - 1 - len(lead) if end > start else None for start, end in spans]
        if ids[-1:] == [self.tokenizer.eos_token_id]:
            ids, offsets = ids[:-1], offsets[:-1]
        room = max_length - 1
        return TargetTokens(
            [*ids[:room], self.tokenizer.eos_token_id], [*offsets[:room], None], len(ids) > room
        )

    def _render(self, fields: Sequence[str]) -> list[int]:
        text = self._prompt.fill(fields)
        if self._is_chat:
            text = render_chat(self.tokenizer, text)[0]
        return self.tokenizer.encode(text, add_special_tokens=not self._is_chat, verbose=False)
