"""What a method borrows is loaded for it, and is in its key."""

import pytest

from orchestrator import InputError
from orchestrator.running import prepare
from tests.helpers import toy_grid, write_grid
from tests.orchestrator.computing import compute

PLUGIN = """
from evaluators import Example, Perturbation
from trainers import Tool
from trainers.methods import FineTune

class Shout(Perturbation):
    name = "shout"

    def apply(self, text, random, perturber):
        return text.upper()

class Borrower(FineTune):
    name = "borrower"
    attack: str = "deepwordbug"

    def tools(self):
        return {
            "edit": Tool("perturbation", "shout"),
            "words": Tool("synonyms"),
            "attack": Tool("attack", {"name": self.attack, "query_budget": 50}),
        }

    def after_epoch(self, context):
        edit, words, attack = context.tools.values()
        label = int(context.classifier().logits(["the red door"]).argmax())
        (record,) = attack(context.classifier(), [Example("1", "the red door", label)])
        return {
            "edited": float(edit("a door", "seed") == "A DOOR"),
            "synonyms": len(words("door")),
            "queries": record["queries"],
        }

    @classmethod
    def search_space(cls, fixed=None):
        return {"attack": {"choices": ["deepwordbug"]}}
"""


@pytest.fixture
def grid(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)

    def of(synonyms, methods=("borrower", "finetune"), **changes):
        (tmp_path / "synonyms.json").write_text(synonyms)
        content = toy_grid(tmp_path, plugins=["mine.py"], methods=list(methods), **changes)
        content |= {"evaluation": {"synonyms": "synonyms.json"}, "training": {"epochs": 1}}
        return write_grid(tmp_path / "grid.yaml", content)

    return of


def test_a_method_gets_what_it_asks_for(grid, tmp_path):
    results = compute(grid('{"door": ["gate", "hatch"]}', ["borrower"]), tmp_path / "out")
    (epoch,) = results.cells[0].trained.epochs
    assert (epoch["edited"], epoch["synonyms"], epoch["queries"] > 1) == (1, 2, True)


def test_what_is_lent_is_in_the_borrowers_key_alone(grid, tmp_path):
    before, after = (
        [cell.key for cell in prepare(grid(synonyms), tmp_path / "out").cells]
        for synonyms in ('{"a": ["b"]}', '{"a": ["c"]}')
    )
    assert (before[0] == after[0], before[1] == after[1]) == (False, True)


def test_a_tool_that_does_not_exist_is_refused_at_planning(grid, tmp_path):
    with pytest.raises(InputError, match=r"borrower asks for the attack 'pws'.*'pwws'"):
        prepare(grid('{"a": ["b"]}', [{"name": "borrower", "attack": "pws"}]), tmp_path / "out")


def test_a_plug_in_declares_its_own_search_space(grid, tmp_path):
    path = grid('{"a": ["b"]}', search={"trials": 1, "objective": "clean/accuracy"})
    spaces = [list(cell.space) for cell in prepare(path, tmp_path / "out").grid.cells]
    assert spaces == [["attack"], ["training.learning_rate"]]
