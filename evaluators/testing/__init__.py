"""Tests for an attack, a perturbation or a defence of your own. Needs pytest."""

import pytest

pytest.register_assert_rewrite("evaluators.testing.contracts")

from evaluators.testing.contracts import AttackContract, DefenceContract, PerturbationContract  # noqa: E402
from evaluators.testing.toys import ToyClassifier, toy_examples, toy_resources  # noqa: E402

__all__ = [
    "AttackContract",
    "DefenceContract",
    "PerturbationContract",
    "ToyClassifier",
    "toy_examples",
    "toy_resources",
]
