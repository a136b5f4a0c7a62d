"""What `--no-ray` promises beyond the numbers, which test_on_ray.py compares."""

import faulthandler
import io
import os
import random
import sys
from bdb import BdbQuit
from pathlib import Path

import pytest
import torch

import orchestrator
from orchestrator.common.global_state import default_torch_settings, torch_settings
from tests.end_to_end.processes import PLUGINS, command_here
from tests.helpers import toy_grid, write_grid

pytestmark = pytest.mark.usefixtures("blank_figures")
ATTACKED = {"examples": 3, "attacks": ["deepwordbug"]}


def test_breakpoint_stops_in_a_method_and_an_attack(tmp_path, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    stops, armed = [], []
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(sys, "breakpointhook", lambda: stops.append((sys.stdout, sys.stderr)))
    monkeypatch.setattr(faulthandler, "dump_traceback_later", lambda *_, **__: armed.append(1))
    grid = toy_grid(tmp_path, plugins=[PLUGINS], methods=["counts"], seeds=[0, 1])
    evaluation = {"examples": 3, "attacks": ["pauses"]}
    assert orchestrator.run(grid | {"evaluation": evaluation}, tmp_path / "out", ray=False).ok
    # Once in each cell, since each has a method of its own, and at least once in the attack.
    assert len(stops) >= 3
    assert set(stops) == {(sys.stdout, sys.stderr)}
    assert not armed
    assert "\x1b" not in sys.stderr.getvalue()  # no live bar


def test_quitting_the_debugger_interrupts_the_run(tmp_path, monkeypatch):
    def quit_at_once():
        raise BdbQuit

    monkeypatch.setattr(sys, "breakpointhook", quit_at_once)
    write_grid(tmp_path / "grid.yaml", toy_grid(tmp_path, plugins=[PLUGINS], methods=["counts"]))
    result = command_here("run", "grid.yaml", "--no-ray", cwd=tmp_path)
    assert (result.returncode, "Interrupted" in result.stderr) == (130, True)


def test_settings_pass_neither_between_units_nor_to_or_from_the_caller(tmp_path):
    def state():
        return torch_settings(), dict(os.environ), torch.get_rng_state().tolist(), random.getstate()

    grid = toy_grid(tmp_path, plugins=[PLUGINS], evaluation=ATTACKED)
    (plain,) = orchestrator.run(grid, tmp_path / "plain", ray=False).cells
    grid["methods"] = ["meddles", "exits", "finetune"]
    grid["evaluation"] = ATTACKED | {"attacks": ["meddling_attack", "deepwordbug"]}
    with default_torch_settings(), torch.no_grad():
        torch.set_default_dtype(torch.bfloat16)
        torch.set_num_threads(2)
        before = state()
        results = orchestrator.run(grid, tmp_path / "out", ray=False)
        assert state() == before

    assert [failure["cause"] for failure in results.summary["failures"]] == [
        "ValueError: meddled",
        "It called sys.exit('no licence found').",
        "It called sys.exit(3).",
    ]
    after = results.cells[2]
    assert after.trained.checkpoints == plain.trained.checkpoints
    metrics = [{e.name: m for e, m in cell.metrics.items()} for cell in (plain, after)]
    for name in ("clean", "deepwordbug"):
        assert metrics[0][name] == metrics[1][name]


def test_a_plug_ins_import_changes_no_setting_and_cannot_end_the_process(tmp_path):
    plugin, source = tmp_path / "mine.py", Path(PLUGINS).read_text()
    grid, before = toy_grid(tmp_path, plugins=[str(plugin)]), torch_settings()
    plugin.write_text(f"{source}\nmeddle()\n")
    orchestrator.plan(grid, tmp_path / "out")
    assert torch_settings() == before
    plugin.write_text(f"{source}\nsys.exit('no licence found')\n")
    with pytest.raises(orchestrator.InputError, match="no licence found"):
        orchestrator.plan(grid, tmp_path / "out")


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        (["--address", "auto"], "Leave one of the two out."),
        (["--set", "resources.workers=2"], "add --set resources.workers=1."),
        (["--set", "resources.cpus=4096"], "Ask for less, or leave --no-ray out"),
    ],
)
def test_what_one_process_cannot_do_is_refused(tmp_path, arguments, cure):
    write_grid(tmp_path / "grid.yaml", toy_grid(tmp_path))
    result = command_here("run", "grid.yaml", "--no-ray", *arguments, cwd=tmp_path)
    assert (result.returncode, cure in result.stderr) == (2, True)
    assert not (tmp_path / "runs/toy/pins.json").exists()
