"""A Hugging Face language model with a prompt, as a classifier."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from evaluators.llms import PromptedClassifier
from orchestrator.common.errors import InputError
from orchestrator.sources.base import AskedSource, Finder, Loading, Name, Task, can_generate

READ_BOTH_WAYS = ("cpmant", "xlm", "xlnet")
FOUND_BY = ("path", "revision", "base", "allow_pickle", "trust_remote_code")


class PromptedSource(AskedSource):
    key = "prompt"
    version = 2
    not_in_key: ClassVar = frozenset({"display", *FOUND_BY})
    scores_are_likelihoods = True

    path: Name = Field(description="A Hub id or a folder, of a model or of PEFT adapters.")
    revision: Name | None = None
    base: Name | None = None
    allow_pickle: bool = False
    trust_remote_code: bool = False
    precision: Literal["fp32", "bf16"] = Field(default="fp32", description="Of the weights.")

    @property
    def name(self) -> str:
        return self.path

    def inputs(self, finder: Finder) -> dict[str, Any]:
        model = finder.pretrained(**self.model_dump(include=set(FOUND_BY)))
        if not can_generate(model.config):
            raise InputError(
                f"{self.path} cannot write text, so it takes no `prompt`. Use a decoder-only or "
                "an encoder-decoder language model, or leave `prompt` and `answers` out."
            )
        if (kind := model.config.get("model_type")) in READ_BOTH_WAYS:
            raise InputError(
                f"{self.path} is of the type {kind}, which does not write from left to right. "
                "Use a decoder-only model."
            )
        return {"model": model} | ({"base": model.base} if model.base else {})

    def check(self, task: Task) -> None:
        if not task.classes:
            raise InputError(
                f"{task.dataset} has summaries. List {self.path} without `prompt`, and give the "
                "prompt as training.instruction; or `exclude` the pair."
            )
        super().check(task)

    def load(self, loading: Loading) -> PromptedClassifier:
        paths = loading.paths
        try:
            return PromptedClassifier.load(
                paths.get("base", paths["model"]),
                self.prompt,
                self.answers or {},
                adapters=paths["model"] if "base" in paths else None,
                device=loading.device,
                bf16=self.precision == "bf16",
                allow_pickle=self.allow_pickle,
                trust_remote_code=self.trust_remote_code,
                system=self.system,
                max_length=loading.max_length,
                heartbeat=loading.heartbeat,
            )
        except ValueError as error:
            raise InputError(str(error)) from error
