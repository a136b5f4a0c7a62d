"""`report.html`: one file that needs no network."""

import base64
import json
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

from orchestrator.report.figures.drawing import Chart
from orchestrator.report.formats.examples import ExampleBrowser
from orchestrator.report.results import Results

ASSETS = Path(__file__).with_name("assets")
MAX_IMAGE_BYTES = 7_000_000
"""Further figures are linked, not embedded."""


def to_html(
    results: Results,
    charts: Mapping[str, Mapping[str, Chart]],
    browser: ExampleBrowser,
    provenance: Mapping[str, Any],
    grid: str,
) -> str:
    """`charts` are by section, then by file name."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    room = MAX_IMAGE_BYTES

    def image(stem: str) -> str:
        nonlocal room
        content = (results.out / "figures" / f"{stem}.png").read_bytes()
        room -= len(content)
        embedded = f"data:image/png;base64,{base64.b64encode(content).decode()}"
        return embedded if room > 0 else f"figures/{stem}.png"

    environment = Environment(
        loader=FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    examples = json.dumps(browser.shown, ensure_ascii=False, separators=(",", ":"))
    return environment.get_template("report.html").render(
        results=results,
        charts=charts,
        image=image,
        spans=lambda groups: [(name, len(list(own))) for name, own in groupby(groups)],
        browser=browser,
        examples=examples.replace("<", "\\u003c"),  # so that no text can end its script element
        provenance=provenance,
        grid=grid,
    )
