"""Tests for an attack, a perturbation, a defence or an evaluation of your own. Needs pytest."""

import pytest

pytest.register_assert_rewrite("evaluators.testing.contracts", "evaluators.testing.contracts")

from evaluators.testing.contracts import (  # noqa: E402
    AttackContract,
    DefenceContract,
    EvaluationContract,
    PerturbationContract,
)
from evaluators.testing.toys import ToyClassifier, toy_examples, toy_resources  # noqa: E402

__all__ = [
    "AttackContract",
    "DefenceContract",
    "EvaluationContract",
    "PerturbationContract",
    "ToyClassifier",
    "toy_examples",
    "toy_resources",
]
