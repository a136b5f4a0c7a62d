import tomllib
from importlib.metadata import distributions

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tests.helpers import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
LINES = (ROOT / "constraints.txt").read_text().splitlines()
PINS = {
    canonicalize_name(pin.name): next(iter(pin.specifier)).version
    for pin in (Requirement(line) for line in LINES if not line.startswith("#"))
}


def test_every_pin_installs_on_the_oldest_python_that_we_claim():
    (oldest,) = SpecifierSet(PROJECT["requires-python"])
    needs = {
        package.name: SpecifierSet(package.metadata.get("Requires-Python", ""))
        for package in distributions()
        if package.version.partition("+")[0] == PINS.get(canonicalize_name(package.name))
    }
    if "torch" not in needs:
        pytest.skip("this environment was not installed with constraints.txt")
    assert {name: str(need) for name, need in needs.items() if oldest.version not in need} == {}


def test_every_dependency_is_pinned_within_its_range():
    extras = PROJECT["optional-dependencies"]
    for wanted in map(Requirement, PROJECT["dependencies"] + extras["demo"] + extras["dev"]):
        if wanted.name not in ("flair", "transformers"):  # see the next test
            assert PINS[canonicalize_name(wanted.name)] in wanted.specifier, wanted


def test_the_pins_have_transformers_5_and_no_flair():
    assert PINS["transformers"].startswith("5.")
    assert "flair" not in PINS
