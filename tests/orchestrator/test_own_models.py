"""Adapters, remote code and secrets."""

import json
import shutil
from unittest import mock

import pytest
import torch

import orchestrator
from orchestrator import InputError
from orchestrator.common.escaping import without_secrets
from orchestrator.execution.worker import logged
from orchestrator.models.loading import LoadedTargets
from orchestrator.running import prepare
from orchestrator.store.store import Store
from tests.helpers import toy_grid
from trainers import TrainingError
from trainers.testing import toy_model
from trainers.testing.toys import LABELS

TEXTS = ["the sky is red", "a green door"]
CUSTOM = """
from transformers import BertConfig, BertForSequenceClassification

class OwnConfig(BertConfig):
    model_type = "own"

class OwnForSequenceClassification(BertForSequenceClassification):
    config_class = OwnConfig
"""


def adapter(folder, architecture="bert", **lora):
    """As peft itself saves one: without a tokenizer or a configuration. Returns its logits."""
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    base = toy_model(architecture)
    model = AutoModelForSequenceClassification.from_pretrained(base, num_labels=3)
    layers = ["q_lin"] if architecture == "distilbert" else ["query"]
    config = LoraConfig(target_modules=layers, init_lora_weights=False, **lora)
    model = get_peft_model(model, config).eval()
    model.save_pretrained(folder)
    inputs = AutoTokenizer.from_pretrained(base)(TEXTS, padding=True, return_tensors="pt")
    return model(**inputs).logits.detach()


def victim_of(folder, model):
    study = prepare(toy_grid(folder, models=[model], methods=["none"]), folder / "out")
    return LoadedTargets(study.store, "cpu").victim(study.cells[0].untrained), study.cells[0]


@pytest.mark.parametrize("architecture", ["bert", "distilbert", "roberta"])
def test_an_adapter_is_scored_as_it_is(tmp_path, architecture):
    expected = adapter(tmp_path / "adapter", architecture, task_type="SEQ_CLS")
    entry = {"path": str(tmp_path / "adapter"), "labels": list(LABELS)}
    victim, cell = victim_of(tmp_path, entry)
    torch.testing.assert_close(victim.logits(TEXTS), expected)
    assert cell.untrained.labels == LABELS
    with pytest.raises(InputError, match="Give the class of each output"):
        victim_of(tmp_path, entry["path"])
    with pytest.raises(InputError, match="is an adapter, which only `none` can score"):
        orchestrator.plan(toy_grid(tmp_path, models=[entry]))


def test_an_adapter_without_a_whole_head_is_refused(tmp_path):
    adapter(tmp_path / "bare")
    with pytest.raises(InputError, match="no trained classification head"):
        victim_of(tmp_path, str(tmp_path / "bare"))

    from safetensors.torch import load_file, save_file

    adapter(tmp_path / "half", "distilbert", task_type="SEQ_CLS")
    path, config = (
        tmp_path / "half/adapter_model.safetensors",
        tmp_path / "half/adapter_config.json",
    )
    save_file({n: v for n, v in load_file(path).items() if "pre_classifier" not in n}, path)
    with pytest.raises(TrainingError, match="no trained value for pre_classifier"):
        victim_of(tmp_path, {"path": str(config.parent), "labels": list(LABELS)})


def test_an_adapters_model_can_be_named_anew_and_is_in_the_key(tmp_path):
    adapter(tmp_path / "adapter", task_type="SEQ_CLS")
    entry = {"path": str(tmp_path / "adapter"), "labels": list(LABELS)}
    config = tmp_path / "adapter/adapter_config.json"
    moved = {"base_model_name_or_path": "/no/longer/here"}
    config.write_text(json.dumps(json.loads(config.read_text()) | moved))
    with pytest.raises(InputError, match=r"adapter for /no/longer/here.*as `base`"):
        victim_of(tmp_path, entry)
    grids = [
        toy_grid(tmp_path, models=[entry | {"base": str(toy_model(n))}], methods=["none"])
        for n in ("bert", "roberta")
    ]
    assert len({prepare(grid).cells[0].key for grid in grids}) == 2


def test_a_models_own_code_runs_only_when_the_grid_says_so(tmp_path, sentiment_model, monkeypatch):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    folder = shutil.copytree(sentiment_model, tmp_path / "own")
    (folder / "own.py").write_text(f"{CUSTOM}\nopen({str(tmp_path / 'ran')!r}, 'w').close()")
    classes = {
        "AutoConfig": "own.OwnConfig",
        "AutoModelForSequenceClassification": "own.OwnForSequenceClassification",
    }
    config = json.loads((folder / "config.json").read_text()) | {
        "model_type": "own",
        "auto_map": classes,
    }
    (folder / "config.json").write_text(json.dumps(config))
    grid = {"models": [str(folder)], "datasets": ["movie_reviews"], "methods": ["none"]}
    with pytest.raises(InputError, match="set `trust_remote_code: true`"):
        prepare(grid)
    study = prepare(grid | {"models": [{"path": str(folder), "trust_remote_code": True}]})
    assert not (tmp_path / "ran").exists()
    victim = LoadedTargets(study.store, "cpu").victim(study.cells[0].untrained)
    assert ((tmp_path / "ran").exists(), victim.logits(TEXTS).shape) == (True, (2, 2))


@pytest.mark.parametrize("error", ["GatedRepoError", "RepositoryNotFoundError"])
def test_a_gated_or_misspelt_model_is_named(tmp_path, monkeypatch, error):
    from huggingface_hub import errors

    def refuse(*_, **__):
        response = mock.Mock(headers={}, status_code=401)
        raise getattr(errors, error)("401 Client Error", response=response)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(InputError, match=r"models\[0\]: owner/modle .*spelling.*gated"):
        orchestrator.run(toy_grid(tmp_path, models=["owner/modle"]), tmp_path / "out")


def test_secrets_reach_neither_a_log_nor_a_failure(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "opensesame")
    secrets = ["hf_" + "a" * 30, "opensesame", "pa55word", "abcdefgh1234"]
    said = f"{secrets[0]} {secrets[1]} https://me:{secrets[2]}@host/ Bearer {secrets[3]}"

    def leak():
        print(said)
        raise OSError(said)

    failure = logged(Store(str(tmp_path)), "name", leak, "")
    written = failure.cause + (tmp_path / "logs/name.log").read_text()
    assert [secret for secret in secrets if secret in written] == []
    assert without_secrets("max_new_tokens=48, a@b.org") == "max_new_tokens=48, a@b.org"
