"""From a document and its summary to tokens, the same way in training and generation."""

from os.path import commonprefix
from typing import Any, NamedTuple

from evaluators.models.chat import chat_messages, render_chat
from trainers.errors import TrainingError

PLACEHOLDER = "{text}"
REQUEST = "Summarise this text.\n\n{text}"


class Prompt(NamedTuple):
    ids: list[int]
    truncated: bool


class TargetTokens(NamedTuple):
    ids: list[int]
    offsets: list[int | None]
    """The offset of each token's last character; None for a special token."""
    truncated: bool


class Prompter:
    """Truncation shortens the document alone: the instruction and the chat template stay whole."""

    def __init__(
        self, tokenizer: Any, config: Any, max_length: int, instruction: str | None
    ) -> None:
        self.tokenizer, self._max_length = tokenizer, max_length
        self.is_causal = not config.is_encoder_decoder
        self._is_chat = self.is_causal and bool(tokenizer.chat_template)
        if self.is_causal:
            default = REQUEST if self._is_chat else f"{REQUEST}\n\nSummary:"
        else:
            default = "summarize: {text}" if "t5" in config.model_type else PLACEHOLDER
        self.instruction = instruction or default
        self._room = max_length - len(self._render(""))
        if self._room < 1:
            raise TrainingError(
                f"The instruction and its template take {max_length - self._room} tokens, which "
                f"leaves none of {max_length} for the document. Raise training.max_length."
            )

    def prompt(self, document: str) -> Prompt:
        spans = self._spans(document, add_special_tokens=False)["offset_mapping"]
        kept = min(len(spans), self._room)
        while True:  # tokens can merge or part where the document meets the instruction
            end = len(document) if kept == len(spans) else spans[kept][0]
            ids = self._render(document[:end] if kept else "")
            if len(ids) <= self._max_length:
                return Prompt(ids or [self.tokenizer.eos_token_id], kept < len(spans))
            kept = max(0, kept - (len(ids) - self._max_length))

    def document_span(self, ids: list[int]) -> slice:
        """Where the document lies in a prompt's tokens."""
        template = self._render("")
        start = len(commonprefix([ids, template]))  # noqa: RUF071
        ending = commonprefix([ids[start:][::-1], template[start:][::-1]])  # noqa: RUF071
        return slice(start, len(ids) - len(ending))

    def target(self, text: str, max_length: int) -> TargetTokens:
        """It ends with the end token, even if truncated."""
        lead = " " if self.is_causal and not self._is_chat else ""
        encoded = self._spans(lead + text, add_special_tokens=not self.is_causal)
        ids: list[int] = encoded["input_ids"]
        offsets = [
            end - 1 - len(lead) if end > start else None for start, end in encoded["offset_mapping"]
        ]
        if ids[-1:] == [self.tokenizer.eos_token_id]:
            ids, offsets = ids[:-1], offsets[:-1]
        room = max_length - 1
        return TargetTokens(
            [*ids[:room], self.tokenizer.eos_token_id], [*offsets[:room], None], len(ids) > room
        )

    def _spans(self, text: str, add_special_tokens: bool) -> Any:
        return self.tokenizer(
            text, add_special_tokens=add_special_tokens, return_offsets_mapping=True, verbose=False
        )

    def _render(self, document: str) -> list[int]:
        text = self.instruction.replace(PLACEHOLDER, document)
        if self._is_chat:
            text = render_chat(self.tokenizer, chat_messages(text))
        return self.tokenizer.encode(text, add_special_tokens=not self._is_chat, verbose=False)
