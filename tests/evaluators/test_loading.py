"""One loader serves every model, on either version of transformers."""

import json
import shutil

import pytest
import torch
import transformers

import orchestrator
from evaluators import Victim
from evaluators.models import architectures
from evaluators.models.hardware import Batcher
from evaluators.models.loading import ModelError, load_config, load_generator, load_tokenizer
from tests.helpers import TINY_BERT, toy_grid
from trainers import Classifier
from trainers.testing import toy_model

SIZES = {"vocab_size": 30522, "num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 16}


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [("distilbert", {"hidden_dim": 16}), ("electra", {"embedding_size": 8}), ("camembert", {})],
)
def test_a_pair_from_berts_own_tokenizer_takes_the_packed_pass(kind, sizes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | sizes, initializer_range=0.5)
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    tokenizer, pair = load_tokenizer(TINY_BERT), ("is it good?", "it is dull")
    inputs = tokenizer(*pair, return_tensors="pt", return_token_type_ids=kind != "distilbert")
    victim = Victim(Classifier(model, tokenizer, 32))
    assert victim.is_packed
    torch.testing.assert_close(victim.logits([pair]), model(**inputs).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("installed", "saved", "is_refused"),
    [
        ("4.57.6", {"rope_parameters": {"rope_theta": 1e6}}, True),
        ("4.57.6", {"text_config": {"rope_parameters": {"rope_theta": 1e6}}}, True),
        ("4.57.6", {"scale_decoder_outputs": False}, True),
        ("4.57.6", {"scale_decoder_outputs": True, "transformers_version": "5.27.1"}, False),
        ("5.27.1", {"scale_decoder_outputs": False}, False),
    ],
)
def test_a_checkpoint_that_would_be_misread_is_refused(
    tmp_path, monkeypatch, installed, saved, is_refused
):
    monkeypatch.setattr(architectures, "version", lambda _: installed)
    folder = shutil.copytree(toy_model("bert"), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | saved))
    grid = toy_grid(tmp_path, models=[str(folder)])
    if is_refused:
        with pytest.raises(orchestrator.InputError, match="transformers 4 would ignore its"):
            orchestrator.plan(grid, tmp_path / "out")
        with pytest.raises(ModelError, match="pip install --upgrade"):
            load_config(folder)
    else:
        assert orchestrator.plan(grid, tmp_path / "out")["cells"]


def test_a_model_without_a_trained_head_cannot_write():
    with pytest.raises(ModelError, match="has no trained value for cls"):
        load_generator(toy_model("bert"))


def test_a_batch_is_halved_until_it_fits():
    def doubled(batch):
        if len(batch) > 2:
            raise torch.OutOfMemoryError
        return [2 * item for item in batch]

    batcher = Batcher(8)
    assert (batcher(doubled, [1, 2, 3, 4, 5]), batcher.size) == ([2, 4, 6, 8, 10], 2)
