"""A key changes with whatever determines the result, and with nothing else."""

import json
import shutil
from typing import ClassVar

import pytest

from orchestrator.common.keys import key_of, keyed_settings
from orchestrator.running import prepare
from tests.helpers import (
    ROOT,
    read_jsonl,
    toy_grid,
    toy_summaries_grid,
    with_old_defaults,
    write_jsonl,
    write_toy_data,
)
from trainers import Decoding
from trainers.methods import FineTune
from trainers.testing import toy_model


@pytest.fixture
def keys(tmp_path):
    def of(**changes):
        """The first cell's training key, then its evaluations' keys."""
        cell = prepare(toy_grid(tmp_path, **changes), tmp_path / "out").cells[0]
        return [
            cell.key,
            *(each.key(cell.untrained) for each in cell.evaluations if each.is_stored),
        ]

    return of


def test_golden_keys(tmp_path):
    """If this fails, stored results are no longer found: right only for a raised version."""
    model = tmp_path / "model"
    model.mkdir()
    (model / "config.json").write_text('{"model_type": "bert"}')
    (model / "model.safetensors").write_bytes(b"")
    (tmp_path / "synonyms.json").write_text('{"good": ["fine"]}')
    data = write_jsonl(tmp_path / "d.jsonl", ({"text": f"t{n}", "label": n % 2} for n in range(40)))
    methods = ["finetune", "pgd", "freelb", "freelb++", "tavat", "infobert", "flooding_x", "dsrm"]
    grid = {
        "models": [str(model)],
        "datasets": [str(data)],
        "methods": [*methods, "label_smoothing", {"name": "finetune", "as": "lora"}],
        "training": {"precision": "fp32"},
        "overrides": [{"where": {"method": "lora"}, "training": {"lora": {}}}],
        "evaluation": {
            "attacks": ["textfooler", "textbugger", "bert_attack", "deepwordbug", "pwws"],
            "synonyms": str(tmp_path / "synonyms.json"),
            "encoder": str(model),
            "masked_lm": str(model),
        },
    }
    cells = prepare(with_old_defaults(grid), tmp_path / "out").cells
    found = {cell.cell.method.display: cell.key for cell in cells}
    found |= {e.name: e.key(cells[0].untrained) for e in [*cells[0].evaluations][:-1]}
    assert found == json.loads((ROOT / "tests/orchestrator/golden_keys.json").read_text())


def test_names_paths_and_spelling_are_left_out(keys, tmp_path):
    before = keys(
        methods=[{"name": "dsrm", "epsilon": 1.0}], evaluation={"attacks": ["deepwordbug"]}
    )
    moved = write_jsonl(tmp_path / "moved.jsonl", read_jsonl(tmp_path / "colours.jsonl")[::-1])
    assert before == keys(
        name="other",
        models=[str(shutil.copytree(toy_model("bert"), tmp_path / "copy"))],
        datasets=[{"path": str(moved), "as": "renamed"}],
        methods=[{"name": "dsrm", "epsilon": 1, "as": "ours"}],
        training={
            "batch_size": 8.0,
            "epochs": 6,
            "learning_rate": 1e-2,
            "gradient_checkpointing": True,
        },
        evaluation={
            "examples": 3,
            "tagger": "textblob",
            "attacks": [{"name": "deepwordbug", "timeout": 9}],
        },
        resources={"cpus": 2},
    )


def test_whatever_bears_on_training_is_in_its_key(keys, tmp_path):
    training = toy_grid(tmp_path)["training"]
    variants = [
        {},
        {"seeds": [1]},
        {"methods": ["freelb"]},
        {"methods": [{"name": "freelb", "steps": 2}]},
        {"models": [str(toy_model("roberta"))]},
        {"datasets": [str(write_toy_data(tmp_path / "more.jsonl", 91))]},
        {"training": training | {"precision": "bf16"}, "resources": {"gpus": 0}},
        {"training": training | {"max_examples": 20}},
        {"training": training | {"lora": {"rank": 2}}},
    ]
    assert len({keys(**{"resources": {"gpus": 0}} | v)[0] for v in variants}) == len(variants)


def test_the_test_split_is_in_the_evaluations_key_alone(keys, tmp_path):
    write_toy_data(tmp_path / "data/train.jsonl")
    write_toy_data(tmp_path / "data/test.jsonl", 9, seed=1)
    before = keys(datasets=[str(tmp_path / "data")])
    write_toy_data(tmp_path / "data/test.jsonl", 10, seed=1)
    after = keys(datasets=[str(tmp_path / "data")])
    assert (before[0] == after[0], before[1] == after[1]) == (True, False)


def test_a_resources_content_is_in_the_keys_of_the_attacks_that_use_it(keys, tmp_path):
    def with_synonyms(content):
        (tmp_path / "s.json").write_text(content)
        attacks = ["deepwordbug", {"name": "textbugger", "min_similarity": None}]
        return keys(evaluation={"attacks": attacks, "synonyms": str(tmp_path / "s.json")})

    before, after = with_synonyms('{"a": ["b"]}'), with_synonyms('{"a": ["c"]}')
    assert [a == b for a, b in zip(before, after, strict=True)] == [True, True, True, False]


def test_what_bears_on_summaries(tmp_path):
    def keys(training=(), decoding=()):
        grid = toy_summaries_grid(tmp_path, evaluation={"decoding": dict(decoding)})
        grid["training"] |= training
        (cell,) = prepare(grid, tmp_path / "out").cells
        return cell.key, cell.clean.key(cell.untrained)

    def changed(**changes):
        return [a != b for a, b in zip(keys(), keys(**changes), strict=True)]

    assert changed(training={"select": "last"}, decoding={"batch_size": 2}) == [False, False]
    assert changed(decoding={"beams": 2}) == [False, True]
    assert key_of(d=Decoding(beams=2, early_stopping=True)) != key_of(d=Decoding(beams=2))
    assert "early_stopping" not in keyed_settings(Decoding(beams=2))  # as in release 0.1
    assert changed(training={"max_target_length": 9}) == [True, False]
    assert changed(training={"instruction": "TL;DR: {text}"}) == [True, True]


def test_editing_a_plug_in_changes_only_its_cells(tmp_path):
    plugin = tmp_path / "mine.py"
    grid = toy_grid(tmp_path, plugins=[str(plugin)], methods=["finetune", "embedding_noise"])
    source, seen = (ROOT / "examples/embedding_noise.py").read_text(), []
    for text in (source, source.replace("output.losses", "2 * output.losses")):
        plugin.write_text(text)
        seen.append([cell.key for cell in prepare(grid, tmp_path / "out").cells])
    assert [a == b for a, b in zip(*seen, strict=True)] == [True, False]


def test_an_option_added_later_keeps_old_keys_at_its_old_behaviour():
    class Later(FineTune):
        not_in_key_at: ClassVar = {"sharpness": 0}
        sharpness: float = 0

    assert key_of(m=FineTune()) == key_of(m=Later()) != key_of(m=Later(sharpness=1))
