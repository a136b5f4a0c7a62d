"""A Hugging Face language model with a prompt, which classifies, chooses or writes."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from evaluators.llms import PromptedClassifier
from orchestrator.common.errors import InputError
from orchestrator.sources.base import AskedSource, Finder, HubModel, Loading, Task, can_generate
from trainers import Summariser

READ_BOTH_WAYS = ("cpmant", "xlm", "xlnet")


class PromptedSource(HubModel, AskedSource):
    key = "prompt"
    version = 2
    not_in_key: ClassVar = frozenset({"display", "threshold", *HubModel.model_fields})
    scores_are_likelihoods = True

    precision: Literal["fp32", "bf16"] = Field(default="fp32", description="Of the weights.")

    def inputs(self, finder: Finder) -> dict[str, Any]:
        model = finder.pretrained(**self.model_dump(include=set(HubModel.model_fields)))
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
        super().check(task)
        if not task.classes and (self.system or "training.instruction" in task.generation):
            raise InputError(
                f"{task.model} writes from its `prompt` alone. Put its `system` message or "
                "training.instruction there."
            )

    def load(self, loading: Loading) -> PromptedClassifier | Summariser:
        model, base = loading.paths["model"], loading.paths.get("base")
        options: dict[str, Any] = self.model_dump(include={"allow_pickle", "trust_remote_code"})
        options |= {"device": loading.device, "bf16": self.precision == "bf16"}
        options["max_length"] = loading.max_length
        try:
            if not (answers := self.answers_for(loading)):
                return Summariser.load(model, instruction=self.prompt, base=base, **options)
            options |= {"adapters": base and model, "system": self.system}
            return PromptedClassifier.load(
                base or model, self.prompt, answers, heartbeat=loading.heartbeat, **options
            )
        except ValueError as error:
            raise InputError(str(error)) from error
