"""What the sources that are asked in words have in common."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, WithJsonSchema, field_validator

from evaluators.llms.answers import Answers
from evaluators.models.prompts import Prompt
from orchestrator.common.errors import InputError
from orchestrator.sources.base import Label, ModelSource, Name, Task


def _checked_answers(answers: dict[str, Any]) -> dict[str, list[str]]:
    checked = Answers(answers)
    return dict(zip(checked.classes, checked.words, strict=True))


WORD = {"type": ["string", "integer"]}
WORDS = {"anyOf": [WORD, {"type": "array", "items": WORD}]}
AnswerWords = Annotated[
    dict[Label, Label | list[Label]],
    AfterValidator(_checked_answers),
    WithJsonSchema({"type": "object", "additionalProperties": WORDS}),
]


class AskedSource(ModelSource):
    prompt: str = Field(description="With {text}, and for pairs {text_pair}. A list is a sweep.")
    system: Name | None = Field(default=None, description="The system message.")
    answers: AnswerWords | None = Field(
        default=None, description="For each class, the word or words that stand for it."
    )

    @field_validator("prompt")
    @classmethod
    def _check_prompt(cls, prompt: str) -> str:
        Prompt(prompt)
        return prompt

    @field_validator("system")
    @classmethod
    def _check_system(cls, system: str | None) -> str | None:
        if system and ("{text}" in system or "{text_pair}" in system):
            raise ValueError("is sent as it is. Put {text} and {text_pair} in `prompt`")
        return system

    @property
    def classes(self) -> list[str]:
        return list(self.answers or ())

    @property
    def wording(self) -> dict[str, str]:
        return {"prompt": self.prompt} | ({"system": self.system} if self.system else {})

    def check(self, task: Task) -> None:
        if task.classes and not self.answers:
            example = ", ".join(f"{name}: {name}" for name in task.classes[:3])
            raise InputError(
                f"{task.dataset} has classes, so {task.model} needs `answers`, the words that "
                f"stand for each: {{{example}{', ...' if task.classes[3:] else ''}}}."
            )
        if task.has_pairs != Prompt(self.prompt).takes_pairs:
            rows, has = ("pairs of texts", "no ") if task.has_pairs else ("single texts", "")
            raise InputError(
                f"{task.dataset} has {rows}, and the prompt of {task.model} has {has}"
                "{text_pair}. Change the prompt, or `exclude` the pair."
            )
