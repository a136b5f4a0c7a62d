"""Tests for a method of your own. They need no download, and `MethodContract` needs pytest."""

from importlib.util import find_spec

from trainers.testing.toys import (
    ARCHITECTURES,
    SUMMARISERS,
    toy_documents,
    toy_examples,
    toy_model,
    toy_stepper,
    toy_tools,
)

if find_spec("pytest"):
    import pytest

    pytest.register_assert_rewrite("trainers.testing.contract")
    from trainers.testing.contract import MethodContract, gradients_of

__all__ = [
    "ARCHITECTURES",
    "SUMMARISERS",
    "MethodContract",
    "gradients_of",
    "toy_documents",
    "toy_examples",
    "toy_model",
    "toy_stepper",
    "toy_tools",
]
