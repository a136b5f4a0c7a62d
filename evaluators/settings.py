"""What attacks, defences, perturbations and bounds have in common."""

from typing import ClassVar

from pydantic import BaseModel, ConfigDict


class Named(BaseModel):
    """Checked, immutable settings of something that a grid names."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it when the same settings start to give other results."""
    not_in_key: ClassVar[frozenset[str]] = frozenset()
    """Settings that cannot change a result."""
    not_in_key_at: ClassVar[dict[str, object]] = {}
    """For a setting added after results were stored, the value that gives the old behaviour."""
