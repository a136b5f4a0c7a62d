"""Tests for an attack, a perturbation, a defence or an evaluation of your own. Needs pytest."""

import pytest

pytest.register_assert_rewrite("evaluators.testing.contracts", "evaluators.testing.evaluations")

from evaluators.testing.contracts import AttackContract, DefenceContract, PerturbationContract  # noqa: E402
from evaluators.testing.evaluations import EvaluationContract  # noqa: E402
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
