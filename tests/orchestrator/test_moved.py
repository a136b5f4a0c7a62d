from importlib import import_module

import pytest

import orchestrator
from orchestrator.common.moved import MOVED


def test_a_moved_module_is_found_under_its_old_name():
    for old, new in MOVED.items():
        assert import_module(f"orchestrator.{old}") is import_module(f"orchestrator.{new}")
    assert orchestrator.errors.InputError is orchestrator.InputError
    with pytest.raises(ModuleNotFoundError):
        import_module("orchestrator.never_was")
