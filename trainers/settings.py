"""The settings that all methods share: a grid's `training` section."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from evaluators.models.architectures import is_wide
from evaluators.models.hardware import cpu_has_bf16, gpu_has_bf16
from evaluators.models.layouts import layout_of
from evaluators.settings import Settings

CLASSIFICATION, SUMMARISATION = "classification", "summarisation"
BOTH_TASKS: tuple[str, ...] = (CLASSIFICATION, SUMMARISATION)
SUMMARISATION_ONLY = ("max_target_length", "instruction")
NonNegative = Annotated[float, Field(ge=0)]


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
        "capture": False,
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
    capture: bool = Field(
        default=False, description="On a GPU, replay each step as a CUDA graph. Experimental."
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
