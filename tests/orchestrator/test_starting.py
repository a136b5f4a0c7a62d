"""`init`, `plan`, the JSON Schema, and the grids that the docs show."""

import json
import re

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console
from ruamel.yaml import YAML

import orchestrator
from orchestrator import InputError
from orchestrator.cli.catalogue import SECTIONS
from orchestrator.cli.printing import print_plan
from orchestrator.cli.starter import write_starter
from orchestrator.grid.components import Catalogue
from orchestrator.grid.document import Document
from orchestrator.grid.expansion import Grid
from orchestrator.grid.json_schema import SCHEMA_FILE, grid_schema
from orchestrator.running import prepare
from tests.helpers import ROOT, TINY_BERT, toy_grid, write_jsonl, write_toy_data

VALIDATOR = jsonschema.Draft7Validator(json.loads(SCHEMA_FILE.read_text()))
SHOWN = {
    f"{page.stem}-{number}": text
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for number, text in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S))
    if not text.startswith("# mine.yaml")  # its plug-ins are on its page, which test_manual runs
}
SHOWN |= {
    str(path.relative_to(ROOT)): path.read_text()
    for folder in ("examples", "docs/studies")
    for path in sorted((ROOT / folder).rglob("*.yaml"))
    if path.parent.name != "cluster"
}


def test_the_shipped_schema_is_current():
    assert grid_schema(Catalogue()) == VALIDATOR.schema, "run `make schema`"
    VALIDATOR.check_schema(VALIDATOR.schema)


@pytest.mark.parametrize("name", SHOWN)
def test_every_grid_that_is_shown_is_sound_and_fits_the_schema(name):
    least = {"models": ["a/b"], "datasets": ["sst2"], "methods": ["finetune"]}
    document = Document(least | YAML(typ="safe", pure=True).load(SHOWN[name]))
    document.folder = ROOT / "examples"
    assert Grid(document).cells
    VALIDATOR.validate(document.data)


@pytest.mark.parametrize(
    "wrong",
    [
        {"trainig": {}},
        {"training": {"epochs": "three"}},
        {"methods": [{"name": "dsrm", "epsilom": 1}]},
        {"evaluation": {"attacks": [{"name": "pwws", "query_budget": [0]}]}},
        {"search": {"trials": 3}},
    ],
)
def test_the_schema_finds_mistakes(tmp_path, wrong):
    assert (
        VALIDATOR.is_valid(toy_grid(tmp_path)),
        VALIDATOR.is_valid(toy_grid(tmp_path, **wrong)),
    ) == (True, False)


@pytest.mark.parametrize("heading", sorted(SECTIONS.keys() - {"Training", "LoRA", "Decoding"}))
def test_every_key_is_described_for_the_reference(heading):
    assert [
        name for name, own in SECTIONS[heading].model_fields.items() if not own.description
    ] == []


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 3)
    | st.floats()
    | st.sampled_from(["", "dsrm", "typo", "a/b"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["name", "as", "low", "high", "choices", "epsilon", "rank"]),
            inner,
            max_size=3,
        )
    ),
    max_leaves=6,
)
PLACES = """name models datasets methods methods.0.epsilon seeds baseline training.lora
training.epochs exclude overrides search search.trials resources.workers evaluation.attacks
evaluation.perturbations evaluation.bounds evaluation.transfer_to"""


@pytest.mark.parametrize("place", PLACES.split())
@given(value=values)
def test_any_value_anywhere_gives_cells_or_a_message(place, value):
    grid = {"models": "a/b", "datasets": "sst2", "methods": [{"name": "dsrm"}]}
    grid |= {
        "search": {"objective": "clean/accuracy"},
        "training": {},
        "evaluation": {},
        "resources": {},
    }
    *path, last = place.split(".")
    holder = grid
    for part in path:
        holder = holder[int(part) if part.isdigit() else part]
    holder[last] = value
    try:
        outcome = len(Grid(Document(grid)).cells)
    except InputError as error:
        outcome = str(error).startswith("grid")
    assert outcome


@given(
    st.permutations(["finetune", "pgd", "dsrm"]),
    st.permutations([0, 1, 2]),
    st.sampled_from([2, 2.0]),
)
def test_keys_depend_on_no_order_or_spelling(tmp_path_factory, methods, seeds, epochs):
    def keys(**changes):
        cells = prepare(toy_grid(tmp_path_factory.getbasetemp(), **changes)).cells
        return {(cell.cell.method.name, cell.cell.seed): cell.key for cell in cells}

    found = keys(methods=methods, seeds=seeds, training={"batch_size": 8, "epochs": epochs})
    assert found == keys(
        methods=sorted(methods), seeds=[0, 1, 2], training={"epochs": 2, "batch_size": 8}
    )
    assert len(set(found.values())) == 9


def test_plan_shows_what_was_read(tmp_path, capsys):
    rows = [{"text": "word " * (40 if n < 5 else 2) + str(n), "label": n % 2} for n in range(20)]
    write_jsonl(tmp_path / "d/train.jsonl", [*rows, rows[9], {"text": " ", "label": 0}])
    write_jsonl(tmp_path / "d/dev.jsonl", rows[:2])
    write_jsonl(tmp_path / "d/test.jsonl", rows[1:4])
    grid = toy_grid(
        tmp_path,
        models=[TINY_BERT],
        datasets=[{"path": str(tmp_path / "d"), "keep_repeats": True}],
        training={"max_length": 32},
    )
    plan = orchestrator.plan(grid, tmp_path / "out")
    read = plan["datasets"]["d"]
    assert read["labels_by_split"]["test"] == {"0": 1, "1": 2}
    assert (read["empty"]["train"], read["duplicates"]["train"]) == (1, 1)
    assert read["overlap"] == {"train/validation": 2, "train/test": 3, "validation/test": 1}
    assert read["truncated"] == [{"model": TINY_BERT, "max_length": 32, "share": 5 / 22}]
    print_plan(plan, Console())
    assert (
        "32 tokens that google/bert_uncased_L-2_H-128_A-2 reads: 22.7%" in capsys.readouterr().out
    )


def test_plan_leaves_out_shared_settings_and_times_that_it_does_not_know(tmp_path, capsys):
    plan = orchestrator.plan(toy_grid(tmp_path, training={"epochs": 7}), tmp_path / "out")
    assert plan["cells"][0]["trains"]
    plan["cells"].append(plan["cells"][0] | {"method": "as_is", "settings": {}, "trains": False})
    plan["estimate"] |= {"training_seconds": 600, "bytes": 5000}
    print_plan(plan, Console(width=200))
    printed = capsys.readouterr().out
    assert "epochs" not in printed
    assert "about 10.0 min of training and 5.0 kB of disk, for the work that has been" in printed


def test_init_writes_a_grid_that_plans_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_toy_data(tmp_path / "data: #1.jsonl")
    write_starter("data: #1.jsonl", tmp_path / "study/grid.yaml", {})
    small = [f"models=[{TINY_BERT}]", f"evaluation.masked_lm={TINY_BERT}"]
    assert len(orchestrator.plan("study/grid.yaml", changes=small)["cells"]) == 6
    assert (tmp_path / "study/grid.schema.json").exists()
    with pytest.raises(InputError, match="exists"):
        write_starter("aclsum", tmp_path / "study/grid.yaml", {})
    write_starter("aclsum", tmp_path / "summaries.yaml", {})
    for name in ("study/grid.yaml", "summaries.yaml"):
        VALIDATOR.validate(Grid(Document(name)).document.data)
