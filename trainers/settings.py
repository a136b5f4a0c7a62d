"""The settings that all methods share: a grid's `training` section."""

from typing import ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class Settings(BaseModel):
    """Checked, immutable settings."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    not_in_key: ClassVar[frozenset[str]] = frozenset()
    """Settings that cannot change a result."""
    not_in_key_at: ClassVar[dict[str, object]] = {}
    """For a setting added after results were stored, the value that gives the old behaviour."""


class Lora(Settings):
    rank: int = Field(default=16, ge=1)
    alpha: float | None = Field(default=None, gt=0, description="Twice the rank if not set.")
    dropout: float = Field(default=0.0, ge=0, lt=1)
    modules: list[str] | None = Field(
        default=None, min_length=1, description="Layers to adapt; query and value if not set."
    )


class TrainingSettings(Settings):
    not_in_key = frozenset({"gradient_checkpointing"})

    epochs: int = Field(default=3, ge=1)
    learning_rate: float = Field(default=2e-5, gt=0)
    batch_size: int = Field(default=16, ge=1, description="Examples in one optimiser step.")
    gradient_accumulation: int = Field(
        default=1, ge=1, description="Pieces to cut each batch into."
    )
    max_length: int = Field(default=128, ge=4, description="Tokens kept of each input.")
    max_examples: int | None = Field(
        default=None, ge=2, description="Train on a stratified sample."
    )
    weight_decay: float = Field(default=0.01, ge=0, description="Not applied to biases and norms.")
    warmup: float = Field(
        default=0.1, ge=0, le=1, description="Share of the steps; linear decay follows."
    )
    max_grad_norm: float | None = Field(default=1.0, gt=0, description="null turns clipping off.")
    precision: Literal["auto", "fp32", "bf16"] = Field(
        default="auto", description="auto is bf16 autocast on a GPU that has it."
    )
    gradient_checkpointing: bool = Field(
        default=False, description="Recompute activations to save memory."
    )
    select: Literal["accuracy", "loss", "last"] = Field(
        default="accuracy", description="How the validation split ranks the epochs."
    )
    keep_best: int = Field(
        default=1, ge=1, description="Score this many epochs and average the results."
    )
    lora: Lora | None = Field(default=None, description="Train adapters and the head only.")

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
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
