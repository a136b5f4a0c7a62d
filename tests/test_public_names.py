"""A program, plug-in or grid written against a release keeps working in every later one.

The output columns are pinned by the frozen studies, in `orchestrator/test_old_stores.py`.
"""

from tests.helpers import ROOT
from tests.public_names import _arguments, broken_promises, facts


def test_nothing_that_was_released_is_lost():
    released = set((ROOT / "tests/public_names.txt").read_text().splitlines())
    assert broken_promises(released, facts()) == []


def test_additions_pass_and_removals_fail():
    def broken(changed):
        released = set(_arguments("f", lambda a, b=1: None))
        return broken_promises(released, set(_arguments("f", changed)))

    assert broken(lambda a, b=1, c=2: None) == broken(lambda a=0, b=1: None) == []
    assert broken(lambda a: None) == ["f(b at 1)", "f(b)"]
    assert broken(lambda a, c=2, b=1: None) == ["f(b at 1)"]
    assert broken(lambda a, b: None) == ["demands f b"]
    assert broken(lambda a, b=1, *, c: None) == ["demands f c"]
