"""Work that every study repeats and that no test in this process is about, done once."""

import gc
import io

import pytest
from PIL import Image

from orchestrator.report.figures import drawing


@pytest.fixture(scope="module", autouse=True)
def libraries_are_not_collected():
    """A run collects garbage after each cell, and would visit every library's objects."""
    gc.set_threshold(100_000)  # as the command does
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module")
def blank_figures():
    """For tests that look at no figure: drawing takes two thirds of a toy study's time."""
    files = {"png": io.BytesIO(), "pdf": io.BytesIO()}
    for kind, file in files.items():
        Image.new("1", (1, 1)).save(file, kind)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(drawing, "draw", lambda _: {k: file.getvalue() for k, file in files.items()})
        yield
