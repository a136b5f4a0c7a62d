"""The settings that all methods share: a grid's `training` section."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from trainers.hardware import cpu_has_bf16, is_wide
from trainers.tasks.layouts import layout_of

CLASSIFICATION, SUMMARISATION = "classification", "summarisation"
BOTH_TASKS: tuple[str, ...] = (CLASSIFICATION, SUMMARISATION)
SUMMARISATION_ONLY = ("max_target_length", "instruction")
SHORTEST_LIMIT = 128
"""No length that is fitted to the data is below so many tokens."""
NonNegative = Annotated[float, Field(ge=0)]


def gpu_has_bf16() -> bool:
    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)


class Settings(BaseModel):
    """Checked, immutable settings."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, validate_by_name=True
    )

    not_in_key: ClassVar[frozenset[str]] = frozenset()
    """Settings that cannot change a result."""
    not_in_key_at: ClassVar[dict[str, object]] = {}
    """For a setting added after results were stored, the value that gives the old behaviour."""


class Lora(Settings):
    """Low-rank adapters, which are trained in place of the model's own weights."""

    rank: int = Field(default=16, ge=1)
    alpha: float | None = Field(default=None, gt=0, description="Twice the rank if not set.")
    dropout: float = Field(default=0.0, ge=0, lt=1)
    modules: tuple[str, ...] | None = Field(
        default=None, min_length=1, description="Layers to adapt; query and value if not set."
    )


class TrainingSettings(Settings):
    """The settings of the training loop. They are the keys under `training` in a grid."""

    not_in_key = frozenset({"gradient_checkpointing", "checkpoint_seconds"})
    not_in_key_at: ClassVar[dict[str, object]] = {
        "max_target_length": 128,
        "instruction": None,
        "prior_fraction": None,
        "posterior_epochs": 1,
        "posterior_rate": 0.01,
        "group_by_length": False,
        "packing": False,
    }

    epochs: int = Field(default=3, ge=1)
    learning_rate: float = Field(default=2e-5, gt=0)
    batch_size: int = Field(default=16, ge=1, description="Examples in one optimiser step.")
    gradient_accumulation: int = Field(
        default=1, ge=1, description="Pieces to cut each batch into."
    )
    max_length: int | None = Field(
        default=None, ge=4, description="Tokens kept of each input; if not set, all that fit."
    )
    group_by_length: bool = Field(
        default=False, description="Batch texts of like length, to spend less on padding."
    )
    max_examples: int | None = Field(
        default=None, ge=2, description="Train on a stratified sample."
    )
    weight_decay: float = Field(default=0.01, ge=0, description="Not applied to biases and norms.")
    warmup: float = Field(
        default=0.1, ge=0, le=1, description="Share of the steps; linear decay follows."
    )
    max_grad_norm: float | None = Field(default=1.0, gt=0, description="null turns clipping off.")
    precision: Literal["auto", "fp32", "bf16"] = Field(
        default="auto",
        description="auto is bf16 autocast on a GPU that has it, and on a CPU where it is quicker.",
    )
    packing: bool | Literal["auto"] = Field(
        default="auto", description="Train without padding; auto does where that is quicker."
    )
    gradient_checkpointing: bool = Field(
        default=False, description="Recompute activations to save memory."
    )
    select: Literal["auto", "accuracy", "loss", "last"] = Field(
        default="auto",
        description="How validation ranks the epochs; auto is last.",
    )
    keep_best: int = Field(
        default=1, ge=1, description="Score this many epochs and average the results."
    )
    lora: Lora | None = Field(default=None, description="Train adapters and the head only.")

    max_target_length: int | None = Field(
        default=None, ge=4, description="Tokens kept of each summary; if not set, it fits the data."
    )
    instruction: str | None = Field(
        default=None, description="A summariser's prompt, with {text} for the document."
    )
    prior_fraction: float | None = Field(
        default=None, gt=0, lt=1, description="Share of the rows that trains a certificate's prior."
    )
    posterior_epochs: int = Field(
        default=1, ge=0, description="After the prior, epochs on the other rows."
    )
    posterior_rate: float = Field(
        default=0.01, gt=0, description="Their learning rate, as a share of learning_rate."
    )
    checkpoint_seconds: float = Field(
        default=600, ge=0, description="The most work that a lost worker costs."
    )

    @field_validator("instruction")
    @classmethod
    def _check_placeholder(cls, instruction: str | None) -> str | None:
        if instruction is not None and instruction.count("{text}") != 1:
            raise ValueError("should contain {text} once, where the document goes")
        return instruction

    def for_task(self, task: str) -> Self:
        """With `select` resolved, and without what the task does not read."""
        unread = {n: self.not_in_key_at[n] for n in SUMMARISATION_ONLY if task != SUMMARISATION}
        # The most accurate epoch may be one from before a defence has acted.
        return self.model_copy(update={"select": self.select.replace("auto", "last"), **unread})

    def uses_bf16(self, device: str, config: Mapping[str, Any] | None = None) -> bool:
        """`config` is the model's. On a CPU, `auto` depends on its width."""
        if self.precision != "auto":
            return self.precision == "bf16"
        if device.startswith("cuda"):
            return gpu_has_bf16()
        return device == "cpu" and is_wide(config or {}) and cpu_has_bf16()

    def packs(self, task: str, config: Mapping[str, Any]) -> bool:
        if self.packing != "auto":
            return self.packing
        return is_wide(config) and (task == SUMMARISATION or layout_of(config) is not None)

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        for name in ("posterior_epochs", "posterior_rate"):
            if not self.prior_fraction and getattr(self, name) != self.not_in_key_at[name]:
                raise ValueError(f"{name} has no effect without prior_fraction")
        if self.prior_fraction and self.keep_best > max(1, self.posterior_epochs):
            raise ValueError("with prior_fraction, keep_best chooses among the posterior_epochs")
        if self.keep_best > self.epochs:
            raise ValueError(
                f"keep_best is {self.keep_best}, but {self.epochs} epoch(s) leave only "
                f"{self.epochs} checkpoint(s); lower keep_best or raise epochs"
            )
        if self.gradient_accumulation > self.batch_size:
            raise ValueError(
                f"gradient_accumulation cuts a batch of {self.batch_size} into "
                f"{self.gradient_accumulation} pieces; batch_size is the whole batch, so raise it"
            )
        return self

    @property
    def micro_batch_size(self) -> int:
        return -(-self.batch_size // self.gradient_accumulation)


class Decoding(Settings):
    """How summaries are generated. A checkpoint's own generation settings are ignored."""

    not_in_key = frozenset({"batch_size"})
    not_in_key_at: ClassVar[dict[str, object]] = {"early_stopping": False}

    beams: int = Field(default=1, ge=1, description="1 is greedy.")
    max_new_tokens: int | None = Field(
        default=None, ge=1, description="If not set, a study fits it to the references."
    )
    min_new_tokens: int = Field(default=0, ge=0)
    no_repeat_ngram: int = Field(default=0, ge=0, description="0 allows any repetition.")
    length_penalty: float = Field(default=1.0, description="For beams: above 0 favours length.")
    batch_size: int = Field(default=16, ge=1, description="Halved when memory runs out.")
    early_stopping: bool = Field(
        default=False, description="For beams: stop once as many summaries as beams have ended."
    )

    @model_validator(mode="after")
    def _check_effect(self) -> Self:
        if self.max_new_tokens and self.min_new_tokens > self.max_new_tokens:
            raise ValueError("min_new_tokens is above max_new_tokens")
        for name, value in self.beam_settings().items():
            if self.beams == 1 and value != type(self).model_fields[name].default:
                raise ValueError(f"{name} has no effect with one beam")
        return self

    @property
    def longest(self) -> int:
        return self.max_new_tokens or max(SHORTEST_LIMIT, self.min_new_tokens)

    def beam_settings(self) -> dict[str, Any]:
        """Those that only a beam search reads, under transformers' names."""
        return {"length_penalty": self.length_penalty, "early_stopping": self.early_stopping}
