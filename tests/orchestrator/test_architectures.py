import json
import shutil

import pytest
import torch
import transformers

import orchestrator
from benchmarks.architectures import outcome, save_toy
from evaluators.models import classifier
from orchestrator import InputError
from tests.helpers import toy_grid
from tests.orchestrator.computing import compute, copy_of_trained_toy, values
from trainers import ClassificationTask, Classifier, TrainingSettings
from trainers.testing.toys import LABELS, toy_examples, toy_model

WITHOUT_ASCENT = "works, without freelb, tavat, infobert"


@pytest.mark.parametrize(
    ("kind", "task", "expected"),
    [
        *(
            (kind, "classification", "works")
            for kind in ("xlnet", "longformer", "convbert", "fnet")
        ),
        *((kind, "classification", WITHOUT_ASCENT) for kind in ("bart", "t5")),
        ("tapas", "classification", "refused: it reads pages or tables"),
        *((kind, "summarisation", "works") for kind in ("led", "m2m_100", "encoder-decoder")),
        *((kind, "prompted", "works") for kind in ("qwen2", "gemma2")),
        *(
            (kind, "prompted", "works, without sharing a prefix")
            for kind in ("lfm2", "mamba", "rwkv")
        ),
    ],
)
def test_a_sample_of_the_sweep(kind, task, expected):
    if kind == "mamba" and transformers.__version__ < "5":
        pytest.skip("it imports `kernels`, which that environment borrows from transformers 5's")
    assert outcome(kind, task) == expected


def test_the_sweep_notices_logits_that_depend_on_the_batch(monkeypatch):
    monkeypatch.setattr(classifier, "SEE_PADDING", ())
    with pytest.raises(AssertionError, match="not close"):
        outcome("convbert", "classification")


@pytest.mark.parametrize("kind", ["bart", "t5"])
def test_an_end_token_within_a_text_is_text(kind, tmp_path):
    save_toy(kind, "classification", tmp_path)
    model = Classifier.load(tmp_path, max_length=32)
    texts = ["red [SEP] sky", "a blue door"]
    assert model.tokenise(texts)[0]["input_ids"].count(model.tokenizer.eos_token_id) == 1
    torch.testing.assert_close(model.logits(texts)[1], model.logits(texts[1:])[0])


def test_a_pad_token_beyond_the_embeddings(tmp_path):
    shutil.copytree(toy_model("gpt2"), tmp_path, dirs_exist_ok=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    tokenizer.add_special_tokens({"pad_token": "<pad>"})
    tokenizer.save_pretrained(tmp_path)
    task = ClassificationTask.load(tmp_path, LABELS, TrainingSettings())
    examples = [*toy_examples(3), toy_examples(1)[0]._replace(text="a <pad> door")]
    rows = task.encode(examples)
    with task.without_dropout():
        alone = torch.cat([task.forward(task.collate([row])).logits for row in rows])
        torch.testing.assert_close(task.forward(task.collate(rows)).logits, alone)


def planned(folder, **changes):
    grid = toy_grid(folder, models=[str(folder / "model")], methods=["none"]) | changes
    return orchestrator.plan(grid, folder / "out")


def change_config(model, **changes):
    path = model / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_checkpoint_without_a_tokenizer(tmp_path):
    for file in copy_of_trained_toy(tmp_path / "model").glob("*token*"):
        file.unlink()
    with pytest.raises(InputError, match=r"no tokenizer files.*save_pretrained"):
        planned(tmp_path)


@pytest.mark.parametrize("labels", [None, ["red", "green"]])
def test_a_single_output_gets_advice_that_can_be_followed(tmp_path, labels):
    change_config(copy_of_trained_toy(tmp_path / "model"), id2label={"0": "LABEL_0"})
    with pytest.raises(InputError, match=r"single output.*`function`"):
        planned(tmp_path, models=[{"path": str(tmp_path / "model"), "labels": labels}])


def test_a_class_of_ones_own_is_scored_if_its_code_comes_along(tmp_path):
    model = copy_of_trained_toy(tmp_path / "model")
    grid = toy_grid(tmp_path, models=[str(model)], methods=["none"])
    expected = values(compute(grid, tmp_path / "plain"), "clean")
    change_config(model, architectures=["Sorter"])
    with pytest.raises(InputError, match="the class Sorter, whose code"):
        planned(tmp_path)

    (model / "own.py").write_text(
        "from transformers import BertForSequenceClassification as Bert\nclass Sorter(Bert): pass\n"
    )
    change_config(model, auto_map={"AutoModelForSequenceClassification": "own.Sorter"})
    grid["models"] = [{"path": str(model), "trust_remote_code": True}]
    assert values(compute(grid, tmp_path / "own"), "clean") == expected


@pytest.mark.parametrize(("kind", "limit"), [("longformer", 62), ("led", 64)])
def test_a_length_past_the_positions(tmp_path, kind, limit):
    from transformers.models.auto import modeling_auto

    if kind not in modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES:
        pytest.skip("this release of transformers has no such classifier")
    save_toy(kind, "classification", tmp_path / "model")
    planned(tmp_path, methods=["finetune"], training={"max_length": limit})
    with pytest.raises(InputError, match=f"at most {limit} tokens"):
        planned(tmp_path, methods=["finetune"], training={"max_length": limit + 1})
