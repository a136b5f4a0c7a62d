import json
import re
import shutil
import threading
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

import orchestrator
from evaluators.models.paraphraser import Paraphraser
from evaluators.perturbations import PARAPHRASER
from orchestrator.common.errors import InputError
from orchestrator.models import hub
from orchestrator.running import prepare
from tests.helpers import toy_grid
from tests.orchestrator.mock_hub import mock_hub
from trainers.testing.toys import toy_model

NAME = "owner/toy"


@pytest.fixture
def server(monkeypatch, tmp_path):
    with mock_hub(monkeypatch, tmp_path / "cache") as started:
        yield started


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(toy_model("bert"), tmp_path / "repository")


def pickle_weights(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    return folder


def download(commit, allow_pickle=False):
    hub._ask_for_listing.cache_clear()  # as in another worker
    return hub.download(NAME, commit, allow_pickle, False)


@pytest.mark.parametrize("refused", ["/api/", "model.safetensors", "tokenizer.json"])
def test_a_rate_limit_is_named_and_not_remembered(server, folder, tmp_path, refused):
    server.publish(NAME, folder)
    server.refuse = lambda path: refused in path and 429
    model = prepare(toy_grid(tmp_path, models=[NAME])).cells[0].untrained.model
    with pytest.raises(InputError, match=r"too many requests.*429") as caught:
        model.folder()
    assert "pickle" not in str(caught.value)
    server.refuse = lambda path: None
    assert {f.name for f in model.folder().iterdir()} == {f.name for f in folder.iterdir()}


def test_a_rate_limit_at_planning_is_named(server, tmp_path):
    server.refuse = lambda path: 429
    with pytest.raises(InputError, match="too many requests"):
        orchestrator.plan(toy_grid(tmp_path, models=[NAME]))


def test_a_short_rate_limit_is_waited_out(server, folder):
    commit = server.publish(NAME, folder)
    server.refuse = lambda path: len(server.requests) <= 2 and 429
    assert (download(commit) / "model.safetensors").exists()


def test_a_silent_hub_is_given_up(server, folder, monkeypatch):
    commit, over = server.publish(NAME, folder), threading.Event()
    monkeypatch.setattr(hub, "TIMEOUT_SECONDS", 0.1)
    server.refuse = lambda path: over.wait(60) and 503
    with pytest.raises(InputError, match="timed out"):
        download(commit)
    over.set()


def test_after_fetch_nothing_is_asked_and_the_revision_holds(server, folder, tmp_path):
    commit, grid, out = (
        server.publish(NAME, folder),
        toy_grid(tmp_path, models=[NAME]),
        tmp_path / "o",
    )
    orchestrator.fetch(grid, out)
    pins = json.loads((out / "pins.json").read_text())
    assert (pins["revisions"], "precision" in pins) == ({f"{NAME}@main": commit}, False)
    (folder / "added.txt").write_text("")
    assert server.publish(NAME, folder) != commit
    server.requests.clear()
    assert orchestrator.plan(grid, out)["cells"]
    assert prepare(grid, out).cells[0].untrained.model.folder() == download(commit)
    assert hub.optional_file(NAME, commit, "absent.txt") is None
    assert server.requests == []


def test_a_file_that_left_the_cache_is_downloaded_again(server, folder):
    commit = server.publish(NAME, folder)
    (download(commit) / "tokenizer.json").unlink()
    assert (download(commit) / "tokenizer.json").exists()


def test_a_cache_that_another_program_filled_serves_if_no_shard_is_missing(server, tmp_path):
    model = transformers.AutoModel.from_pretrained(toy_model("bert"))
    model.save_pretrained(tmp_path / "shards", max_shard_size="2KB")
    commit = server.publish(NAME, tmp_path / "shards")
    files = (file.name for file in (tmp_path / "shards").iterdir())
    (cached,) = {Path(hf_hub_download(NAME, file, revision=commit)).parent for file in files}
    server.refuse = lambda path: 503
    assert download(commit) == cached
    next(cached.glob("model-*.safetensors")).unlink()
    with pytest.raises(InputError, match=r"failed \(503\)"):
        download(commit)


def test_plan_refuses_pickled_weights_without_downloading_them(server, folder, tmp_path):
    commit = server.publish(NAME, pickle_weights(folder))
    with pytest.raises(InputError, match=r"models\[0\].*only pickled weights.*allow_pickle"):
        orchestrator.plan(toy_grid(tmp_path, models=[NAME]))
    assert orchestrator.plan(toy_grid(tmp_path, models=[{"path": NAME, "allow_pickle": True}]))
    assert not any(path.endswith(".bin") for path in server.requests)
    assert (download(commit, allow_pickle=True) / "pytorch_model.bin").exists()


def test_plan_refuses_a_repository_without_weights(server, folder, tmp_path):
    (folder / "model.safetensors").rename(folder / "tf_model.h5")
    server.publish(NAME, folder)
    with pytest.raises(InputError, match="no PyTorch weights"):
        orchestrator.plan(toy_grid(tmp_path, models=[NAME]))


def test_pickles_are_left_where_there_are_safetensors(server, folder):
    (folder / "pytorch_model.bin").write_bytes(b"unused")
    cached = download(server.publish(NAME, folder), allow_pickle=True)
    assert not (cached / "pytorch_model.bin").exists()


def test_the_default_paraphraser_loads_from_pickles_and_no_other(server, tmp_path):
    folder = pickle_weights(shutil.copytree(toy_model("t5", "summarisation"), tmp_path / "t5"))
    commit, _ = server.publish(PARAPHRASER, folder), server.publish(NAME, folder)
    evaluation = {"perturbations": ["paraphrase"]}
    orchestrator.fetch(toy_grid(tmp_path, evaluation=evaluation), tmp_path / "out")
    cached = hub.download(PARAPHRASER, commit, False, False)
    assert len(Paraphraser(str(cached), "cpu").rewrite(["red"], 2)) == 1
    with pytest.raises(InputError, match="only pickled"):
        orchestrator.plan(toy_grid(tmp_path, evaluation=evaluation | {"paraphraser": NAME}))


def test_every_file_that_a_tokenizer_of_transformers_names_is_downloaded(server, folder):
    names = set()
    for source in Path(transformers.__file__).parent.glob("models/*/tokenization_*.py"):
        if table := re.search(r"^VOCAB_FILES_NAMES = \{(.*?)\}", source.read_text(), re.M | re.S):
            names |= set(re.findall(r': "([^"/]+)"', table[1]))
    assert names >= {"bpe.codes", "source.spm", "merges.txt", "spiece.model"}
    for name in (*names, "qwen.tiktoken", "code.py", "flax_model.msgpack"):
        (folder / name).write_text(name)
    cached = {file.name for file in download(server.publish(NAME, folder)).iterdir()}
    assert cached >= names | {"qwen.tiktoken"}
    assert not cached & {"code.py", "flax_model.msgpack"}
