"""The bases of all settings."""

from typing import ClassVar

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Checked, immutable settings."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, validate_by_name=True
    )

    not_in_key: ClassVar[frozenset[str]] = frozenset()
    """Settings that cannot change a result."""
    not_in_key_at: ClassVar[dict[str, object]] = {}
    """For a setting added after results were stored, the value that gives the old behaviour."""


class NamedSettings(Settings):
    """Those of a method, an attack or anything else that a grid names."""

    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it when the same settings start to give other results."""
