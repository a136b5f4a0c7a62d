"""Tests for a method of your own. Needs pytest, and no download."""

import pytest

pytest.register_assert_rewrite("trainers.testing.contract")

from trainers.testing.contract import MethodContract, gradients_of  # noqa: E402
from trainers.testing.toy_tools import toy_tools  # noqa: E402
from trainers.testing.toys import (  # noqa: E402
    ARCHITECTURES,
    SUMMARISERS,
    toy_documents,
    toy_examples,
    toy_model,
    toy_stepper,
)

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
