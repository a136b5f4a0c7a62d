"""From an input to the tokens of a whole prompt, and from an answer to its tokens."""

import re
from itertools import pairwise, permutations, takewhile
from typing import Any

from evaluators.llms.answers import Answers
from evaluators.models.prompts import Prompt, chat_messages, render_chat, shortened
from evaluators.protocols import Text

Ids = tuple[int, ...]
ANSWER_MARK = "@@answer@@"


class PromptTokens:
    """`max_length` limits the input alone, so the prompt and the chat template stay whole."""

    def __init__(
        self,
        tokenizer: Any,
        is_causal: bool,
        prompt: str,
        system: str | None,
        max_length: int | None,
    ) -> None:
        self._tokenizer, self._is_causal, self.max_length = tokenizer, is_causal, max_length
        self._opening: list[int] = []
        self._closing: list[int] = []
        if tokenizer.chat_template:
            template, self._before_answer = _in_chat_template(tokenizer, prompt, system)
        else:
            # A space at the end belongs to the answer's first token.
            template = (f"{system}\n\n{prompt}" if system else prompt).rstrip(" ")
            self._before_answer = "" if template.endswith("\n") else " "
            self._opening, self._closing = _special_tokens_around(tokenizer)
            self._closing = [] if is_causal else self._closing
        self._prompt = Prompt(template)
        controls = [
            re.escape(token.content)
            for token in tokenizer.added_tokens_decoder.values()
            if token.special or token.content.startswith("<")
        ]
        self._control_token = re.compile("|".join(controls) or "(?!)")

    @property
    def prefix(self) -> Ids:
        """What stands before the input, less the last token, which may merge with the input."""
        return (*self._opening, *self._encode(self._prompt.parts[0])[:-1])

    def room(self, positions: int) -> int:
        """About the longest input with which the filled prompt has at most so many tokens."""
        placeholders = self._prompt.parts[1::2]
        fixed = self._opening + self._encode(self._prompt.fill(["", ""])) + self._closing
        return (positions - len(fixed)) // max(map(placeholders.count, placeholders))

    def of_input(self, text: Text) -> list[int]:
        """What the model reads of the input itself."""
        return [token for field in self._fields(text) for token in self._encode(field)]

    def is_truncated(self, text: Text) -> bool:
        return self._fields(text) != self._prompt.fields(text)

    def of_prompt(self, text: Text) -> Ids:
        parts = self._prompt.filled_parts(self._fields(text))
        # A control token that the input spells out is tokenised in two halves, so it stays text.
        cuts, offset = [0], 0
        for number, part in enumerate(parts):
            if number % 2:
                cuts += [offset + m.start() + 1 for m in self._control_token.finditer(part)]
            offset += len(part)
        whole = "".join(parts)
        pieces = (self._encode(whole[start:end]) for start, end in pairwise([*cuts, offset]))
        ids = (*self._opening, *(token for piece in pieces for token in piece), *self._closing)
        return ids or (self._tokenizer.eos_token_id,)

    def of_answers(self, answers: Answers) -> list[list[Ids]]:
        """For each class, token sequences of which none begins another."""
        spelt = [{self._of_answer(word): word for word in words} for words in answers.words]
        for first, second in permutations(spelt, 2):
            for ids, other in ((a, b) for a in first for b in second if b[: len(a)] == a):
                raise ValueError(
                    f"To this model the answer {second[other]!r} begins with {first[ids]!r}, so it "
                    "could never be the likelier one. Choose other words."
                )
        return [
            [ids for ids in options if not any(ids[:n] in options for n in range(len(ids)))]
            for options in spelt
        ]

    def _of_answer(self, word: str) -> Ids:
        if self._is_causal:
            # In its context, since many tokenizers add a space at the start of a text.
            context = self._prompt.fill(["text", "text"])
            before, whole = map(self._encode, (context, context + self._before_answer + word))
            is_clean_cut = whole[: len(before)] == before
            ids = whole[len(before) :] if is_clean_cut else self._encode(self._before_answer + word)
        else:
            ids = self._opening + self._encode(word)
        unknown = self._tokenizer.unk_token_id
        if not ids or unknown in ids[0 if self._is_causal else len(self._opening) :]:
            raise ValueError(f"This model cannot write the answer {word!r}. Choose another word.")
        return tuple(ids)

    def _fields(self, text: Text) -> list[str]:
        fields = self._prompt.fields(text)
        if self.max_length is None:
            return fields
        encoded = self._tokenizer(
            fields, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        ends = [[end for _, end in offsets] for offsets in encoded["offset_mapping"]]
        return shortened(fields, ends, self.max_length)

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False, verbose=False)


def _in_chat_template(tokenizer: Any, prompt: str, system: str | None) -> tuple[str, str]:
    """The prompt as the user's turn, and any space that the template puts before a reply."""
    turns = chat_messages(prompt, system)
    asked = render_chat(tokenizer, turns)
    answered = render_chat(
        tokenizer, [*turns, {"role": "assistant", "content": ANSWER_MARK}], False
    )
    between = answered.partition(ANSWER_MARK)[0].removeprefix(asked)
    return asked, between if between.isspace() else ""


def _special_tokens_around(tokenizer: Any) -> tuple[list[int], list[int]]:
    """Those that the tokenizer adds before and after a text."""
    encoded = tokenizer("a", return_special_tokens_mask=True)
    ids, mask = encoded["input_ids"], encoded["special_tokens_mask"]
    before, after = (len(list(takewhile(bool, side))) for side in (mask, mask[::-1]))
    return ids[:before], ids[len(ids) - after :]
