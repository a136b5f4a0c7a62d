"""Results must not depend on a library's private names, or on how a path is spelt."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from evaluators.metrics.bertscore import BertScore, was_misread
from evaluators.models import packed
from evaluators.models.shared_model import Search
from trainers.testing import toy_model


@pytest.mark.parametrize(
    "operators",
    [{}, {"_reorder_linear_weight": lambda w, _: w, "_linear_pointwise": lambda r, *_: r[:, :4]}],
    ids=["gone", "changed"],
)
def test_without_onednns_operators_the_public_route_is_taken(operators, monkeypatch):
    assert packed.onednn_works() or not packed.HAS_ONEDNN
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace(**operators))
    monkeypatch.setattr(packed, "onednn_works", packed.onednn_works.__wrapped__)
    layer, rows = torch.nn.Linear(8, 4), torch.ones(16, 8)
    assert_close(packed.FrozenLinear(layer)(rows), layer(rows))


def test_a_search_draws_what_numpys_own_seeding_gives():
    search = Search(lambda: np.random.randint(10**6, size=5).tolist(), seed=7, timeout=60)
    search.resume()
    assert search.result == np.random.RandomState(7).randint(10**6, size=5).tolist()


@pytest.mark.parametrize(("family", "task"), [("bert", "classification"), ("t5", "summarisation")])
def test_bertscore_does_not_depend_on_the_folders_name(family, task, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("models"))
    scores = set()
    for name in ("plain", "t5-runs", "scibert"):
        shutil.copytree(toy_model(family, task), name)
        scores.add(BertScore(name, 1)("the sky is red", "a door was red"))
    assert len(scores) == 1
    assert (was_misread("t5-runs", family), was_misread("plain", family)) == (family != "t5", False)
