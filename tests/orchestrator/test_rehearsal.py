"""Planning tries each model on a few rows, and refuses one that fails."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import orchestrator
from benchmarks.architectures import save_toy
from evaluators.models import classifier
from orchestrator import InputError
from orchestrator.planning import rehearsal
from tests.helpers import toy_grid, toy_summaries_grid
from trainers.settings import SUMMARISATION
from trainers.testing.toys import LABELS, toy_model


@pytest.fixture
def plan(tmp_path):
    def of(model, method="none", grid=toy_grid, start=orchestrator.plan, **options):
        return start(grid(tmp_path, models=[model], methods=[method]), tmp_path / "out", **options)

    return of


def with_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


@pytest.fixture
def trained(tmp_path):
    save_toy("convbert", "classification", folder := tmp_path / "model", num_labels=3)
    return folder


def test_scores_that_depend_on_the_batch(plan, trained, monkeypatch):
    entry, state = {"path": str(trained), "labels": list(LABELS)}, torch.get_rng_state()
    assert plan(entry)["cells"]
    assert torch.equal(state, torch.get_rng_state())
    monkeypatch.setattr(classifier, "SEE_PADDING", ())
    with pytest.raises(InputError, match="change with the other texts"):
        plan(entry)


@pytest.mark.parametrize("method", ["bitsandbytes", "made-up"])
def test_quantised_weights_that_cannot_be_read(plan, trained, method):
    with_config(trained, quantization_config={"quant_method": method, "load_in_8bit": True})
    weights = load_file(file := trained / "model.safetensors")
    scale = {"classifier.dense.weight_scale": torch.ones(1)}
    save_file({name: w.clone() for name, w in weights.items()} | scale, file, {"format": "pt"})
    with pytest.raises(InputError, match=f"quantised with {method}. Use its unquantised"):
        plan({"path": str(trained), "labels": list(LABELS)})
    with pytest.raises(InputError, match="cannot be trained"):
        plan(str(trained), "finetune")


@pytest.mark.parametrize("method", ["none", "finetune"])
@pytest.mark.parametrize("is_large", [False, True])
def test_a_broken_template_stops_a_run_before_it_writes(
    plan, tmp_path, monkeypatch, method, is_large
):
    monkeypatch.setattr(rehearsal, "MOST_BYTES", 1 if is_large else 2**30)
    folder = shutil.copytree(toy_model("llama", SUMMARISATION), tmp_path / "model")
    notes = plan(str(folder), method, toy_summaries_grid)["notes"]
    assert any("only its tokenizer was tried" in note for note in notes) == is_large
    (folder / "chat_template.jinja").write_text("{{ raise_exception('It wants tools.') }}")
    with pytest.raises(InputError, match=r"fails on a few rows.*It wants tools"):
        plan(str(folder), method, toy_summaries_grid, orchestrator.run, ray=False)
    assert not (tmp_path / "out" / "store").exists()


def test_a_failure_names_the_version_that_saved_it(plan, tmp_path):
    folder = shutil.copytree(toy_model("bert"), tmp_path / "model")
    with_config(folder, model_type="yet-to-come", transformers_version="9.0.0")
    with pytest.raises(InputError, match=r"saved by transformers 9\.0\.0"):
        plan(str(folder), "finetune")
