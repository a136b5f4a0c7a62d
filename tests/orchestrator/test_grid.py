import json
import re

import pytest

from orchestrator import InputError
from orchestrator.grid.document import Document
from orchestrator.grid.expansion import Grid

START = "models: [a/bert]\ndatasets: [sst2, imdb]\n"


@pytest.fixture
def grid(tmp_path):
    def load(text, *changes, start=START):
        (tmp_path / "grid.yaml").write_text(start + text)
        return Grid(Document(tmp_path / "grid.yaml", changes))

    return load


def names(grid):
    return [(c.dataset.display, c.method.display, c.settings, c.seed) for c in grid.cells]


def test_cells_are_the_product_with_sweeps(grid):
    cells = grid(
        "methods: [finetune, {name: dsrm, epsilon: [0.8, 1], as: ours}]\n"
        "seeds: [0, 1, 2]\n"
        "training: {learning_rate: [2e-5, 3e-5], lora: {rank: [4, 8], modules: [query, value]}}\n"
    ).cells
    assert len(cells) == 2 * 3 * 3 * 2 * 2
    assert len({json.dumps(cell.columns) for cell in cells}) == len(cells)
    assert {cell.training.learning_rate for cell in cells} == {2e-5, 3e-5}
    assert {tuple(cell.training.lora.modules) for cell in cells} == {("query", "value")}


def test_a_list_of_lists_sweeps_a_list(grid):
    cells = grid("methods: finetune\ntraining: {lora: {modules: [[query], [query, key]]}}").cells
    assert [cell.training.lora.modules for cell in cells[:2]] == [("query",), ("query", "key")]


def test_exclude_and_overrides_apply_in_order(grid):
    expanded = grid(
        "methods: [finetune, {name: freelb, steps: 2}]\n"
        "exclude: [{method: finetune, dataset: imdb}]\n"
        "training: {max_length: 64, epochs: 2}\n"
        "overrides:\n"
        "  - {where: {dataset: imdb}, training: {max_length: 256, epochs: 5}, resources: {cpus: "
        "2}}\n  - {where: {method: freelb, dataset: [imdb]}, method: {steps: 3}, training: "
        "{epochs: 3}}\n  - {where: {dataset: sst2}, evaluation: {attacks: [{name: pwws, "
        "query_budget: [5, 9]}]}}\n"
    )
    short = {"training.max_length": 64, "training.epochs": 2}
    assert names(expanded) == [
        ("sst2", "finetune", short, 0),
        ("sst2", "freelb", {"steps": 2} | short, 0),
        ("imdb", "freelb", {"steps": 3, "training.max_length": 256}, 0),
    ]
    assert [cell.resources.cpus for cell in expanded.cells] == [1, 1, 2]
    assert [len(cell.scoring.attacks) for cell in expanded.cells] == [2, 2, 0]


def test_none_ignores_sweeps_of_training(grid):
    cells = grid("methods: [none]\ntraining: {learning_rate: [1e-5, 1e-4], max_length: 32}").cells
    assert [cell.settings for cell in cells] == [{"training.max_length": 32}] * 2


def test_set_changes_values_and_entries(grid):
    changed = grid(
        "methods: [{name: freelb}]", "training.epochs=1", "seeds=[4, 5]", "methods.0.steps=2"
    )
    assert names(changed)[1] == ("sst2", "freelb", {"steps": 2, "training.epochs": 1}, 5)


def test_yes_and_no_stay_words(grid):
    start = "models: a/bert\ndatasets: [{path: d.csv, labels: [no, yes, 3]}]\n"
    assert grid("methods: finetune", start=start).datasets[0].value.labels == ["no", "yes", "3"]


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("methods: [finetune]\nseed: [1]", 4, "unknown key 'seed'. Did you mean 'seeds'?"),
        ("method: [finetune]", 3, "Did you mean 'methods'?"),
        ("seeds: [1]", 1, "the key 'methods' is missing"),
        ("methods: []", 3, "should not be empty"),
        (
            "methods:\n  - finetune\n  - FreeLb",
            5,
            "unknown method 'FreeLb'. Did you mean 'freelb'?",
        ),
        ("methods:\n  - name: freelb\n    stpes: 2", 5, "Did you mean 'steps'?"),
        ("methods:\n  - freelb: {steps: 2}", 4, "needs a `name`"),
        ("methods: [{name: smart, weight: 2}]", 3, "unknown key 'weight'"),
        ("methods: [{name: dsrm, rule: eq9}]", 3, "Did you mean 'eq8'?"),
        ("methods: [{name: dsrm, epsilon: []}]", 3, "an empty list sweeps nothing"),
        ("methods: [{name: dsrm, epsilon: [1, 1.0]}]", 3, "would run twice"),
        ("methods: [{name: dsrm, epsilon: .nan}]", 3, "finite"),
        (
            "methods: [{name: flooding_x, level: high}]",
            3,
            "number or be 'midway' or 'auto', not 'high'",
        ),
        ("methods: [{name: pgd, as: x}, {name: dsrm, as: x}]", 3, "two methods are shown as 'x'"),
        ("methods: [pgd]\ntraining:\n  epochs: 2\n  epochs: 3", 6, "the key 'epochs' is repeated"),
        ("methods: [pgd]\ntraining:\n  epochs: three", 5, "should be a valid integer, not 'three'"),
        ("methods: [pgd]\ntraining:\n  epochs: true", 5, "should be a number, not true or false"),
        ("methods: [pgd]\ntraining:\n  lora:\n    rnak: 4", 6, "Did you mean 'rank'?"),
        ("methods: [pgd]\ntraining: {epochs: 2, keep_best: 3}", 4, "lower keep_best"),
        ("methods: [pgd]\ntraining: fast", 4, "should be a mapping"),
        ("methods: [pgd]\nseeds: [1, 1]", 4, "listed twice"),
        ("methods: [pgd]\nname: 2024", 4, "Put it in quotes"),
        ("methods: [pgd]\nbaseline: pdg", 4, "Did you mean 'pgd'?"),
        ("methods: [pgd]\nevaluation:\n  attacks:\n    - text_fooler", 6, "mean 'textfooler'?"),
        ("methods: [pgd]\nevaluation: {attacks: [pwws, pwws]}", 4, "listed twice"),
        ("methods: [pgd]\nevaluation: {attacks: [{name: pwws, as: clean}]}", 4, "reserved"),
        ("methods: [pgd]\nexclude:\n  - {dataset: imbd}", 5, "Did you mean 'imdb'?"),
        ("methods: [pgd]\nexclude: [{method: pgd}]", 4, "leaves no cell"),
        ("methods: [pgd]\nresources: {gpus: 1.5}", 4, "whole numbers"),
        (
            "methods: [pgd]\noverrides:\n  - training:\n      epochs: 0",
            6,
            "greater than or equal to 1",
        ),
        ("methods: [pgd]\nplugins: [nowhere.py]", 4, "cannot read the plug-in"),
        ("methods: [pgd\nseeds: [1]", 4, "not valid YAML"),
        ("methods:\n\t- pgd", 4, "tabs"),
    ],
)
def test_a_fault_is_named_with_its_line(grid, text, line, message):
    with pytest.raises(InputError, match=rf"^\S*grid.yaml:{line}: .*{re.escape(message)}.*$"):
        grid(text)


def test_faults_are_reported_together(grid):
    with pytest.raises(InputError) as raised:
        grid("methods: [pdg]\ntraining: {epoch: 1}", start="models: a/b\ndatasets: [sst-2]\n")
    assert re.findall(r"mean '(\w+)'", str(raised.value)) == ["sst2", "pgd", "epochs"]


def test_a_fault_in_set_is_blamed_on_it(grid):
    with pytest.raises(InputError, match=r"^--set training.epoch=1: .*'epochs'"):
        grid("methods: pgd\ntraining: {batch_size: 2}", "training.epoch=1")


def test_runaway_grids_are_refused(grid):
    bomb = "a0: &a0 [x, x]\n" + "".join(
        f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40)
    )
    with pytest.raises(InputError, match="aliases expand"):
        grid(bomb)
    values = list(range(1, 100))
    with pytest.raises(InputError, match="the limit is 100,000"):
        grid(f"methods: [{{name: pgd, steps: {values}, epsilon: {values}, step_size: {values}}}]")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "defines no method, attack"),
        ("\n\n1 / 0", r"mine.py:3: ZeroDivisionError"),
        ("import evaluators\nclass A(evaluators.Attack):\n uses = {'words'}", "A.uses should be"),
        ("def f(:", r"mine.py:1: SyntaxError"),
        ("import trainers\nclass A(trainers.Method):\n name = 'a'", "A must define step"),
    ],
)
def test_a_faulty_plug_in_is_refused(grid, tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=message):
        grid("methods: pgd\nplugins: mine.py")


def test_a_change_can_add_to_a_list():
    changes = ["methods+={name: dsrm}", "evaluation.attacks+=pwws", "methods.1.epsilon=1"]
    document = Document({"methods": ["finetune"], "name": "mine"}, changes)
    assert document.data["methods"] == ["finetune", {"name": "dsrm", "epsilon": 1}]
    assert document.data["evaluation"] == {"attacks": ["pwws"]}
    assert str(document.error(("methods", 1), "no")).startswith("--set methods+=")
    with pytest.raises(InputError, match="adds to a list, and name is none"):
        Document({"name": "mine"}, ["name+=more"])
