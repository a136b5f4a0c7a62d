"""The keys of a release. If one moves, its results are no longer found.

That is right only where a version was raised to correct a wrong result.
"""

import json

import pytest

from orchestrator.running import prepare
from tests.helpers import ROOT, with_old_defaults, write_jsonl

PLUGIN = '''"""A method, an attack and a perturbation."""
from evaluators import Attack, Perturbation
from trainers.methods import FineTune

class Mine(FineTune):
    name = "mine"  # a comment
    scale: float = 0.5

class Theirs(Attack):
    name = "theirs"

    def recipe(self, toolkit): ...

class Shout(Perturbation):
    name = "shout"

    def apply(self, text, random, perturber):
        return text.upper()
'''
CONFIGS = {
    "bert": {"model_type": "bert", "num_hidden_layers": 2},
    "seq": {"model_type": "t5", "is_encoder_decoder": True},
}
CLASSES = {"models": ["./bert"], "datasets": ["classes.jsonl"], "training": {"precision": "fp32"}}
GRIDS = {
    "consistency": CLASSES | {"methods": ["r3f", "smart"]},
    "bf16": CLASSES | {"methods": ["finetune"], "training": {"precision": "bf16"}},
    "workers": CLASSES | {"methods": ["finetune", "dsrm"], "resources": {"workers": 2}},
    "plug-in": CLASSES
    | {
        "plugins": ["mine.py"],
        "methods": ["mine"],
        "evaluation": {"attacks": ["theirs"], "perturbations": ["shout"]},
    },
    "search": CLASSES
    | {
        "methods": ["finetune", "freelb", "dsrm", "smart"],
        "search": {"trials": 2, "objective": "clean/accuracy"},
    },
    "summarisation": {
        "models": ["./seq"],
        "datasets": ["summaries.jsonl"],
        "methods": [
            *("finetune", "r3f", "smart", "s2r2"),
            {"name": "s2r2", "as": "cut", "segmenter": "./seq"},
        ],
        "training": {"precision": "fp32", "lora": {"rank": 2}},
        "evaluation": {
            "perturbations": ["typo", "synonym", "paraphrase"],
            "bounds": ["s2r2", "certificate"],
            "attention_shift": True,
            "paraphraser": "./seq",
            "bertscore_model": "./bert",
        },
    },
}


def keys_of(folder, grid):
    for name, config in CONFIGS.items():
        (folder / name).mkdir()
        (folder / name / "config.json").write_text(json.dumps(config))
        (folder / name / "model.safetensors").write_bytes(b"")
    (folder / "mine.py").write_text(PLUGIN)
    write_jsonl(folder / "classes.jsonl", ({"text": f"t{n}", "label": n % 2} for n in range(40)))
    write_jsonl(folder / "summaries.jsonl", ({"text": f"t{n}", "summary": "s"} for n in range(40)))
    (folder / "grid.yaml").write_text(json.dumps(grid))
    study = prepare(folder / "grid.yaml", folder / "out")
    cells = study.open_trials or study.cells
    jobs = cells[0].jobs(cells[0].untrained)
    named = [(cell.cell.method.display, cell.key) for cell in cells]
    return {f"{name} {key}" for name, key in named + [(j.evaluation.name, j.key) for j in jobs]}


@pytest.mark.parametrize("name", GRIDS)
def test_the_released_keys_are_still_made(name, tmp_path_factory):
    golden = json.loads((ROOT / "tests/orchestrator/golden_keys_by_grid.json").read_text())
    grid = with_old_defaults(GRIDS[name], name == "summarisation")
    lost = set(golden[name]) - keys_of(tmp_path_factory.mktemp("keys"), grid)
    # Paraphrases that had lost their meaning are made again.
    assert lost == {key for key in golden[name] if key.startswith("paraphrase ")}
