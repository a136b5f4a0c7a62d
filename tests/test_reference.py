"""The docstrings from which the Python reference is made."""

import doctest
from importlib import import_module

import griffe
import pytest

from tests.helpers import ROOT

PACKAGES = ("orchestrator", "trainers", "evaluators", "search_spaces")
WITH_EXAMPLES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for package in PACKAGES
    for path in (ROOT / package).rglob("*.py")
    if ">>> " in path.read_text()
)


@pytest.mark.parametrize("package", PACKAGES)
def test_every_public_name_has_a_docstring(package):
    loader = griffe.GriffeLoader(search_paths=[ROOT])
    loader.load("evaluators")  # `trainers` exports some of its classes
    module = loader.load(package)
    assert [name for name in import_module(package).__all__ if not module[name].docstring] == []


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_give_what_they_show(module):
    failed, attempted = doctest.testmod(import_module(module))
    assert attempted > 0
    assert failed == 0
