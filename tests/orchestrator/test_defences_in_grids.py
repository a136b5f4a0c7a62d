"""A defence at inference is an ordinary row, which shares its weights with the undefended one."""

import runpy

import pytest

import orchestrator
from orchestrator import InputError
from orchestrator.grid.resolved import resolved_yaml
from orchestrator.report.outputs import write_outputs
from orchestrator.running import prepare
from tests.helpers import read_jsonl, toy_grid, toy_summaries_grid, write_grid
from tests.orchestrator.computing import compute, values

pytestmark = pytest.mark.filterwarnings("ignore:Field name")
PLUGIN = """
from pathlib import Path
from evaluators import Defence
from trainers.methods import FineTune

class Censored:
    def __init__(self, classifier, words):
        self.classifier, self.words = classifier, words

    def logits(self, texts):
        kept = [" ".join(w for w in text.split() if w not in self.words) for text in texts]
        return self.classifier.logits(kept)

class Censor(Defence):
    name = "censor"
    deterministic = True
    paths = {"words"}
    words: str | None = None
    keep: int = 0

    def wrap(self, classifier):
        words = Path(self.words).read_text().split() if self.words else ["red", "green", "blue"]
        return Censored(classifier, words[self.keep :])

class Other(Censor):
    name = "other"

class Censoring(FineTune):
    name = "censoring"

    def defence(self):
        return {"name": "censor", "keep": 1}

class Augment(FineTune):
    name = "augment"
"""


@pytest.fixture
def grid(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    (tmp_path / "words.txt").write_text("red green blue")

    def of(*methods, **changes):
        content = toy_grid(tmp_path, plugins=["mine.py"], methods=list(methods), **changes)
        content["training"]["epochs"] = 12
        return write_grid(tmp_path / "grid.yaml", content)

    return of


def defended(defence, **more):
    return {"name": "finetune", "defence": defence} | more


def defences(cell):
    return [(defence.name, defence.instance.keep) for defence in cell.untrained.defences]


def test_every_evaluation_and_the_export_go_through_it(grid, tmp_path):
    evaluation = {"examples": 9, "attacks": ["deepwordbug"], "perturbations": ["typo"]}
    censor = defended({"name": "censor", "words": "words.txt"}, **{"as": "censored"})
    path, out = grid("finetune", censor, evaluation=evaluation | {"audit": True}), tmp_path / "out"
    results = compute(path, out)
    assert results.ok
    assert len(list(out.glob("store/cells/*"))) == 1
    clean = values(results, "clean")
    assert clean["finetune"] == 1 > 0.6 > clean["censored"]
    assert values(results, "typo")["censored"] < 0.6
    outcomes = [
        {record["outcome"] for record in read_jsonl(file) if record["evaluation"] == "deepwordbug"}
        for file in sorted(write_outputs(results.study, ())[0].out.glob("examples/*.jsonl"))
    ]
    assert ["skipped" in seen for seen in outcomes] == [True, False]  # censored, then finetune

    exported = orchestrator.export(out, method="censored")
    (tmp_path / "words.txt").unlink()
    victim = runpy.run_path(str(exported / "defended.py"))["load"]()
    red, blue = victim.logits(["the red door", "the blue door"]).tolist()
    assert red == blue != victim.undefended.logits(["the red door"])[0].tolist()
    assert "loads the weights without that" in (exported / "README.md").read_text()
    assert not (orchestrator.export(out, method="finetune") / "defended.py").exists()


def test_it_is_in_the_evaluations_keys_alone_with_the_content_of_its_files(grid, tmp_path):
    def keys(defence):
        (cell,) = prepare(grid(defended(defence)), tmp_path / "out").cells
        return cell.key, cell.untrained.key

    (tmp_path / "copy.txt").write_text("red green blue")
    (tmp_path / "fewer.txt").write_text("red")
    listed = [{"name": "censor", "words": f"{name}.txt"} for name in ("words", "fewer", "copy")]
    trainings, targets = zip(*map(keys, [None, "censor", "other", *listed]), strict=True)
    assert (len(set(trainings)), len(set(targets)), targets[3] == targets[5]) == (1, 5, True)


def test_sweeps_overrides_and_names(grid, tmp_path):
    swept = defended([None, {"name": "censor", "keep": [0, 1]}])
    overrides = [{"where": {"seed": 1}, "method": {"defence": {"words": "words.txt"}}}]
    study = prepare(grid(swept, seeds=[0, 1], overrides=overrides), tmp_path / "out")
    assert [(c.cell.method.display, defences(c)) for c in study.cells[:3]] == [
        ("finetune", []),
        ("finetune + censor", [("censor", 0)]),
        ("finetune + censor", [("censor", 1)]),
    ]
    assert [study.grid.is_baseline(c.cell) for c in study.cells[:3]] == [True, False, False]
    assert study.cells[-1].cell.settings.items() >= {("defence.words", "words.txt")}

    (moved := tmp_path / "elsewhere/grid.yaml").parent.mkdir()
    moved.write_text(resolved_yaml(study.grid, {}))
    again = prepare(moved, tmp_path / "out").cells
    assert [c.untrained.key for c in again] == [c.untrained.key for c in study.cells]


def test_a_search_tunes_it_on_one_set_of_weights(grid, tmp_path):
    search = {"trials": 6, "objective": "clean/accuracy", "sampler": "random", "min_clean": 0}
    search |= {"training_seed": 0, "learning_rate": False}
    path = grid(defended({"name": "censor", "keep": {"choices": [0, 3]}}), search=search)
    results = compute(path, tmp_path / "out")
    assert results.summary["searches"][0]["winner"] == {"defence.keep": 3}
    assert values(results, "clean") == {"finetune + censor": 1}
    assert len(list(tmp_path.glob("out/store/cells/*"))) == 1


def test_a_method_may_bring_one_which_the_grid_can_change_or_wrap(grid, tmp_path):
    entry = {"name": "censoring", "defence": [None, {"name": "censor", "keep": 2}, "other"]}
    assert [defences(cell) for cell in prepare(grid(entry), tmp_path / "out").cells] == [
        [("censor", 1)],
        [("censor", 2)],
        [("censor", 1), ("other", 0)],
    ]


def test_a_plug_in_wins_over_a_built_in_of_its_name(grid, tmp_path):
    (augment,) = prepare(grid("augment"), tmp_path / "out").cells
    assert augment.cell.method.value.plugin is not None


@pytest.mark.parametrize(
    ("defence", "message"),
    [
        ("censer", "unknown defence 'censer'. Did you mean 'censor'"),
        ({"keep": 1}, "needs a `name`"),
        ({"name": "censor", "keap": 1}, "defence.keap: unknown key"),
        ({"name": "censor", "as": "x"}, "belongs in the method's entry"),
        ({"name": "censor", "words": "word.txt"}, "Did you mean 'words.txt'"),
        ([], "should be a name or a mapping"),
    ],
)
def test_faults_are_found_at_planning(grid, tmp_path, defence, message):
    with pytest.raises(InputError, match=message):
        prepare(grid(defended(defence)), tmp_path / "out")


def test_it_is_refused_for_summaries(grid, tmp_path):
    summaries = toy_summaries_grid(tmp_path, plugins=[str(tmp_path / "mine.py")])
    with pytest.raises(InputError, match="a defence wraps a classifier"):
        prepare(summaries | {"methods": [defended("censor")]}, tmp_path / "out")
