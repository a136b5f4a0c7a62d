"""The fast forward pass against the libraries' own."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from evaluators import Resources, classify
from evaluators.models import packed
from evaluators.models.loading import ModelError
from evaluators.models.masked_lm import MaskedLM
from evaluators.models.sentence_encoder import SentenceEmbedder, unit_rows
from evaluators.models.shared_model import Search, SharedModel, interleave
from evaluators.models.victim import Victim
from tests.helpers import TINY_BERT
from trainers import Classifier
from trainers.methods import FineTune
from trainers.testing import ARCHITECTURES, toy_examples, toy_model, toy_stepper


def toy_classifier(architecture):
    task = toy_stepper(FineTune(), architecture).task
    return Classifier(task.model, task.tokenizer, 16)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("pairs", [False, True])
@pytest.mark.parametrize("onednn", {False, packed.HAS_ONEDNN})
def test_the_victim_gives_the_models_logits(architecture, pairs, onednn, monkeypatch):
    monkeypatch.setattr(packed, "HAS_ONEDNN", onednn)
    classifier, texts = toy_classifier(architecture), [e.text for e in toy_examples(150, pairs)]
    victim = Victim(classifier)
    assert victim.is_packed == ("bert" in architecture)
    assert_close(victim.logits(texts), classifier.logits(texts), atol=1e-5, rtol=1e-4)


def test_a_text_has_the_same_bits_in_any_batch(victim, reviews):
    together = classify(victim, reviews)
    assert together == [classify(victim, [example])[0] for example in reviews[:30]] + together[30:]


def test_an_embedding_has_the_same_bits_in_any_batch(reviews):
    embedder, texts = SentenceEmbedder(Resources.encoder, "cpu"), [e.text for e in reviews]
    together = embedder(texts)
    embedder.model.clear()
    assert np.array_equal(together[:20], np.concatenate([embedder([text]) for text in texts[:20]]))


def test_a_classifier_that_alters_its_logits_is_not_bypassed(victim):
    class Sharpened(Classifier):
        def logits(self, texts):
            return super().logits(texts) * 100

    sharpened = Sharpened(victim.model, victim.tokenizer, 48)
    assert_close(Victim(sharpened).logits(["dull"]), victim.logits(["dull"]) * 100)


@pytest.mark.parametrize(("pooling", "is_packed"), [("mean", True), ("cls", True), ("max", False)])
def test_embeddings_equal_sentence_transformers(pooling, is_packed, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    library = SentenceTransformer(
        modules=[modules.Transformer(TINY_BERT, max_seq_length=12), modules.Pooling(128, pooling)]
    )
    library.save(str(tmp_path), create_model_card=False)
    texts = [" Fine ", "a film that goes on and on " * 5, "Fine"]
    embedder = SentenceEmbedder(str(tmp_path), "cpu")
    assert embedder.is_packed == is_packed
    assert_close(unit_rows(embedder(texts)), unit_rows(library.encode(texts)), atol=1e-5, rtol=0)


@pytest.mark.parametrize("architecture", ["bert", "distilbert", "roberta"])
def test_the_masked_lms_suggestions_equal_transformers(architecture, tmp_path):
    from transformers import AutoModelForMaskedLM, AutoTokenizer

    with pytest.raises(ModelError, match="has no trained value for"):
        MaskedLM(str(toy_model(architecture)), "cpu")
    model = AutoModelForMaskedLM.from_pretrained(toy_model(architecture))
    tokenizer = AutoTokenizer.from_pretrained(toy_model(architecture))
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    ids = tokenizer.encode("the old door is not very red")
    best = model(torch.tensor([ids])).logits[0, 2:4].topk(5).indices.tolist()
    expected = [tokenizer.convert_ids_to_tokens(row) for row in best]
    assert MaskedLM(str(tmp_path), "cpu").likeliest(ids, range(2, 4), 5) == expected


def counting_model(limit=10**6):
    batches = []

    def compute(inputs):
        if len(inputs) > limit:
            raise torch.OutOfMemoryError
        batches.append(list(inputs))
        return [2 * value for value in inputs]

    return SharedModel(compute, shareable=True, cache_size=100), batches


def test_searches_share_batches_and_repeat_nothing():
    model, batches = counting_model()
    searches = [Search(lambda n=n: model(model([n, 0])), seed=n, timeout=60) for n in (1, 3, 5)]
    assert len(list(interleave(searches, width=3))) == 3
    assert [search.result for search in searches] == [[4, 0], [12, 0], [20, 0]]
    assert batches == [[1, 0, 3, 5], [2, 6, 10]]


def test_the_batch_is_halved_when_memory_runs_out():
    model, batches = counting_model(limit=6)
    assert model(range(20)) == list(range(0, 40, 2))
    assert [len(batch) for batch in batches] == [5] * 4
    with pytest.raises(torch.OutOfMemoryError):
        counting_model(limit=0)[0]([1, 2])
