"""`worst_case` against a brute force that shares no code with it."""

import hashlib
import itertools
import json
import random
import string
from functools import partial
from typing import NamedTuple

import pytest
from pydantic import ValidationError

from evaluators import Attack, Attacker, Example, Recipe, Resources, Victim
from evaluators.attacks import BERTAttack, DeepWordBug, TextBugger, TextFooler
from evaluators.attacks.base import EditAttack, MaxEdits, query_budget
from evaluators.attacks.edits import Edit, apply_edits
from evaluators.attacks.parts.example_attack import ExampleAttack
from evaluators.attacks.probe import WrongClass

GROUPS = [[f"{stem}{n}" for n in range(4)] for stem in ("ka", "lo", "mu", "ne", "pi", "ro", "su")]
NEIGHBOURS = {word: [w for w in group if w != word] for group in GROUPS for word in group}


class Rugged:
    """Each word and each pair of neighbours adds a fixed random amount, so edits interact."""

    deterministic = True

    def __init__(self, lead, scale=1.0):
        self.lead, self.scale, self.seen = lead, scale, []

    def margin(self, text):
        words = (text if isinstance(text, str) else " | ".join(text)).split()
        features = [*words, *map(" ".join, itertools.pairwise(words))]
        draws = [hashlib.md5(feature.encode()).digest()[0] / 128 - 1 for feature in features]
        return self.lead + sum(draws)

    def logits(self, texts):
        self.seen += texts
        return [[0.0, self.scale * self.margin(text)] for text in texts]


class Only:
    """Wrong on the given texts and on no other, with no hint in its scores."""

    deterministic = True

    def __init__(self, *texts):
        self.texts = texts

    def logits(self, texts):
        return [[1.0, 0.0] if text in self.texts else [0.0, 1.0] for text in texts]


class Swaps(Attack):
    name = "swaps"
    uses = frozenset({"synonyms"})

    def recipe(self, toolkit):
        from textattack.constraints.pre_transformation import RepeatModification
        from textattack.search_methods import GreedyWordSwapWIR

        return Recipe(toolkit.synonym_swap(8), [RepeatModification()], GreedyWordSwapWIR("delete"))


def swaps_with(**parts):
    class Altered(Swaps):
        def recipe(self, toolkit):
            recipe = super().recipe(toolkit)
            return recipe._replace(**{name: make(recipe) for name, make in parts.items()})

    return Altered


class Letters(EditAttack):
    """Writes x or y over any character."""

    name = "letters"
    max_edits: MaxEdits = 2

    def edits(self, text, toolkit):
        return [Edit(at, at + 1, letter) for at in range(len(text)) for letter in "xy"]

    def own_search(self, probe, toolkit):
        text = apply_edits(probe.text, [Edit(0, 1, "x")])
        return [text] if probe.fools(text) else None


@pytest.fixture(scope="module")
def toy_attacker(tmp_path_factory):
    path = tmp_path_factory.mktemp("neighbours") / "neighbours.json"
    path.write_text(json.dumps(NEIGHBOURS))
    return Attacker(Resources(synonyms=str(path), tagger="textblob"))


def sentences(count, words=6):
    draw = random.Random(0)
    texts = [" ".join(map(draw.choice, draw.sample(GROUPS, words))) for _ in range(count)]
    return [Example(str(n), text, 1) for n, text in enumerate(texts)]


def every_text(text, edits):
    words = text.split()
    for count in range(edits + 1):
        for places in itertools.combinations(range(len(words)), count):
            for chosen in itertools.product(*(NEIGHBOURS[words[place]] for place in places)):
                swapped = dict(zip(places, chosen, strict=True))
                yield " ".join(swapped.get(place, word) for place, word in enumerate(words))


def survived(record):
    return record["outcome"] in ("failed", "out_of_budget")


def attack_one(attacker, model, attack, text):
    (record,) = attacker.attack(model, attack, [Example("one", text, 1)])
    assert "error" not in record, record["error"]
    return record


@pytest.mark.parametrize(("edits", "lead"), [(1, 2), (2, 4.5), (3, 5.5), (4, 6)])
def test_it_equals_brute_force(toy_attacker, edits, lead):
    model, examples = Rugged(lead), sentences(20)
    records = toy_attacker.attack(model, Swaps(max_edits=edits, search="worst_case"), examples)
    safe = [min(map(model.margin, every_text(e.text, edits))) > 0 for e in examples]
    assert [record["proven"] for record in records] == safe == list(map(survived, records))
    greedy = toy_attacker.attack(model, Swaps(max_edits=edits), examples)
    assert 0 < sum(safe) < sum(map(survived, greedy))
    for record in records:
        assert record["perturbed_text"] in set(every_text(record["text"], edits))
        assert (model.margin(record["perturbed_text"]) > 0) == survived(record)


def test_a_proof_scores_every_text_once(toy_attacker):
    model, (example,) = Rugged(100), sentences(1)
    record = attack_one(toy_attacker, model, Swaps(max_edits=3, search="worst_case"), example.text)
    assert record["proven"]
    assert set(every_text(example.text, 3)) <= set(model.seen)
    assert record["queries"] == len(set(model.seen)) == 1 + 6 * 3 + 15 * 9 + 20 * 27 + 6


@pytest.mark.parametrize("budget", [1, 5, 12, 25, 60])
def test_within_a_budget_it_is_never_weaker_and_proves_nothing_false(toy_attacker, budget):
    model, examples = Rugged(3.5), sentences(20)
    own = toy_attacker.attack(model, Swaps(max_edits=2, query_budget=budget), examples)
    attack = Swaps(max_edits=2, query_budget=budget, search="worst_case")
    for before, after in zip(own, toy_attacker.attack(model, attack, examples), strict=True):
        assert after["outcome"] in ("succeeded", "skipped", "out_of_budget")
        assert survived(after) <= survived(before)
        assert after["queries"] <= budget
        assert not after["proven"]


def test_scaled_logits_do_not_blind_it(toy_attacker):
    attack, examples = Swaps(max_edits=3, search="worst_case", query_budget=150), sentences(20)
    plain, scaled = (toy_attacker.attack(Rugged(5, s), attack, examples) for s in (1, 128))
    assert list(map(survived, plain)) == list(map(survived, scaled))
    blind = toy_attacker.attack(Rugged(5, 128), Swaps(max_edits=3), examples)
    assert sum(map(survived, blind)) > sum(map(survived, scaled)) + 3


def test_nothing_is_proven_unless_the_victim_is_deterministic(toy_attacker):
    model = Only()
    model.deterministic = None
    record = attack_one(toy_attacker, model, Swaps(max_edits=1, search="worst_case"), "ka0 lo0")
    assert (record["outcome"], record["proven"]) == ("failed", False)


def test_a_victim_that_gives_labels_is_enumerated_but_not_ranked(toy_attacker):
    class Labels:
        gives, classes, deterministic = "labels", 2, True

        def logits(self, texts):
            return [int(text != "ka2 lo0 mu3") for text in texts]

    attack = Swaps(max_edits=2, search="worst_case")
    assert attack_one(toy_attacker, Labels(), attack, "ka0 lo0 mu0")["words_changed"] == 2
    assert attack_one(toy_attacker, Labels(), attack, "ka0 lo1 mu0")["proven"]
    with pytest.raises(ValueError, match="needs scores, but the victim gives only labels"):
        toy_attacker.prepare(Labels(), Swaps())


def test_an_edit_that_is_allowed_only_after_another_is_found(toy_attacker):
    from textattack.constraints import Constraint

    class LeftAfterRight(Constraint):
        def _check_constraint(self, candidate, previous):
            return candidate.words[0] == previous.words[0] or previous.words[2] == "mu1"

    altered = swaps_with(constraints=lambda r: [*r.constraints, LeftAfterRight(False)])
    attack = altered(max_edits=2, search="worst_case")
    assert not survived(attack_one(toy_attacker, Only("ka3 lo0 mu1"), attack, "ka0 lo0 mu0"))
    assert attack_one(toy_attacker, Only("ka3 lo0 mu2"), attack, "ka0 lo0 mu0")["proven"]
    assert attack_one(toy_attacker, Only("ka3 lo0 mu0"), attack, "ka0 lo0 mu0")["proven"]


def test_candidates_that_depend_on_earlier_edits_are_followed(toy_attacker):
    from textattack.transformations import WordSwap

    class CopyTheWordBefore(WordSwap):
        def _get_transformations(self, text, indices):
            return [text.replace_word_at_index(i, text.words[i - 1] + "s") for i in indices]

    attack = swaps_with(transformation=lambda _: CopyTheWordBefore())
    attack = attack(max_edits=2, search="worst_case")
    assert not survived(attack_one(toy_attacker, Only("a as ass"), attack, "a b c"))
    assert attack_one(toy_attacker, Only("cs css csss"), attack, "a b c")["proven"]


def test_a_word_is_edited_twice_only_if_the_recipe_allows_it(toy_attacker):
    from textattack.transformations import WordSwap

    class Longer(WordSwap):
        def _get_replacement_words(self, word):
            return [word + "s"]

    once = swaps_with(transformation=lambda _: Longer())
    again = swaps_with(transformation=lambda _: Longer(), constraints=lambda _: [])
    settings = {"max_edits": 2, "search": "worst_case"}
    assert attack_one(toy_attacker, Only("ass b"), once(**settings), "a b")["proven"]
    assert not survived(attack_one(toy_attacker, Only("ass b"), again(**settings), "a b"))
    assert attack_one(toy_attacker, Only("asss b"), again(**settings), "a b")["proven"]


def test_deletions_combine(toy_attacker):
    from textattack.transformations import WordDeletion

    attack = swaps_with(transformation=lambda _: WordDeletion())(max_edits=2, search="worst_case")
    assert not survived(attack_one(toy_attacker, Only("c d"), attack, "a b c d"))
    assert attack_one(toy_attacker, Only("d"), attack, "a b c d")["proven"]


def test_random_typos_stand_for_all_that_they_could_draw(toy_attacker):
    word, letters = "film", string.ascii_letters
    typos = {word[:i] + c + word[i + skip :] for i in range(4) for c in letters for skip in (0, 1)}
    typos |= {word[:i] + word[i + 1 :] for i in range(4)} | {"iflm", "flim", "fiml"}
    model = Rugged(100)
    record = attack_one(toy_attacker, model, DeepWordBug(max_edits=1, search="worst_case"), word)
    assert record["proven"]
    assert set(model.seen) - {"[UNK]"} == typos | {word}


def test_a_split_word_is_one_edit(toy_attacker):
    attack = TextBugger(max_edits=2, search="worst_case", min_similarity=None)
    text = "great dull film"
    assert not survived(attack_one(toy_attacker, Only("gr eat dull fi lm"), attack, text))
    assert attack_one(toy_attacker, Only("gr eat du ll fi lm"), attack, text)["proven"]


@pytest.mark.parametrize("draw", [random, random.Random(0)], ids=["global", "private"])
def test_a_transformation_that_is_secretly_random_proves_nothing(toy_attacker, draw):
    from textattack.transformations import WordSwap

    class Noise(WordSwap):
        def _get_replacement_words(self, word):
            return [f"{word}{draw.randrange(10**9)}"]

    attack = swaps_with(transformation=lambda _: Noise())(max_edits=1, search="worst_case")
    record = attack_one(toy_attacker, Only(), attack, "a b")
    assert (record["outcome"], record["proven"]) == ("failed", False)


def test_only_the_named_text_of_a_pair_changes(toy_attacker):
    pair, attack = ("ka0 lo0", "mu0 ne0"), Swaps(max_edits=2, search="worst_case")
    second = attack.model_copy(update={"field": "text_pair"})
    assert not survived(attack_one(toy_attacker, Only(("ka0 lo1", "mu2 ne0")), attack, pair))
    assert attack_one(toy_attacker, Only(("ka0 lo1", "mu2 ne0")), second, pair)["proven"]
    assert not survived(attack_one(toy_attacker, Only(("ka0 lo0", "mu2 ne3")), second, pair))


def test_an_attack_that_lists_its_edits(toy_attacker):
    record = attack_one(toy_attacker, Only("xb cd"), Letters(), "ab cd")
    assert (record["outcome"], record["edits"], record["queries"]) == ("succeeded", 1, 2)
    assert survived(attack_one(toy_attacker, Only("ab yx"), Letters(), "ab cd"))
    worst = Letters(search="worst_case")
    for text in ("ab yx", "abxcy", "yb cx"):
        assert attack_one(toy_attacker, Only(text), worst, "ab cd")["edits"] == 2
    assert attack_one(toy_attacker, Only("xx xd"), worst, "ab cd")["proven"]
    assert not survived(attack_one(toy_attacker, Only("x?"), worst, "!?"))
    one_word = Letters(search="worst_case", max_words_changed=0.5)
    assert attack_one(toy_attacker, Only("yb cx"), one_word, "ab cd")["proven"]


@pytest.mark.parametrize(
    "attack",
    [
        TextFooler(max_edits=2, min_similarity=0.9),
        TextBugger(max_edits=1),
        BERTAttack(max_edits=2, candidates=2, min_similarity=None),
    ],
    ids=lambda attack: attack.name,
)
def test_no_path_of_textattacks_own_steps_breaks_a_proven_example(
    attacker, victim, reviews, attack
):
    from textattack.shared import AttackedText

    from evaluators.attacks.parts.assembly import assemble

    examples = [e for e in reviews if 5 <= len(e.text.split()) <= 9][:5]
    examples.append(Example("long", "the story is very good , " + "and it is so " * 3, 1))
    records = attacker.attack(victim, attack.model_copy(update={"search": "worst_case"}), examples)
    steps = assemble(attack, attacker.toolkit, Victim(victim)).get_transformations
    for example, record in zip(examples, records, strict=True):
        original = AttackedText(example.text)
        texts = level = [original]
        for _ in range(attack.max_edits):
            level = [text for current in level for text in steps(current, original)]
            texts = texts + level
        right = victim.logits([text.text for text in texts]).argmax(1) == example.label
        assert record["proven"] == survived(record) <= bool(right.all())
        assert record["proven"] == bool(right.all()) or attack.name == "textbugger"  # it draws
    assert any(record["proven"] for record in records)


def test_unread_words_cost_no_queries(attacker, victim):
    start = "the film is " + "and " * 50
    attack = TextFooler(max_edits=1, min_similarity=None, query_budget=30)
    label = int(victim.logits([start]).argmax())
    examples = [Example("long", start + "very good story " * 30, label)]
    (own,) = attacker.attack(victim, attack, examples)
    assert (own["outcome"], own["missed"]) == ("out_of_budget", "ranking")
    for search in ("worst_case", "gradient"):
        (record,) = attacker.attack(victim, attack.model_copy(update={"search": search}), examples)
        assert record["queries"] <= 5
        assert "missed" not in record


def test_the_gradient_search_finds_what_there_is_to_find(attacker, victim, reviews):
    def run(search, budget=None):
        attack = TextFooler(max_edits=2, min_similarity=None, search=search, query_budget=budget)
        return attacker.attack(victim, attack, reviews[:60])

    broken = {r["id"] for r in run("worst_case") if r["outcome"] == "succeeded"}
    quickly = {r["id"] for r in run("gradient", 4) if r["outcome"] == "succeeded"}
    assert quickly <= broken
    assert len(quickly) >= 0.7 * len(broken) > 0
    with pytest.raises(ValueError, match="needs gradients"):
        attacker.prepare(Only(), TextFooler(search="gradient"))


def test_having_nothing_to_edit_is_recorded(toy_attacker):
    for search in ("own", "worst_case"):
        attack = Swaps(search=search)
        assert attack_one(toy_attacker, Only(), attack, "这部电影很好")["missed"] == "no_edits"
        assert "missed" not in attack_one(toy_attacker, Only(), attack, "ka0 film")


def test_the_budget_per_word(toy_attacker):
    assert query_budget(Swaps(queries_per_word=1.1), 10) == 11
    assert query_budget(Swaps(queries_per_word=50, query_budget=70), 2) == 70
    record = attack_one(toy_attacker, Only(), Swaps(queries_per_word=2), "ka0 lo0 mu0")
    assert (record["outcome"], record["queries"]) == ("out_of_budget", 6)
    with pytest.raises(ValidationError):
        Swaps(max_edits=0)


def test_a_plug_ins_limit_holds_under_any_annotation(toy_attacker):
    class Limited(Swaps):
        max_edits: int = 1

    examples = sentences(8)
    expected = toy_attacker.attack(Rugged(3), Swaps(max_edits=1), examples)
    assert toy_attacker.attack(Rugged(3), Limited(), examples) == expected
    assert toy_attacker.attack(Rugged(3), Swaps(), examples) != expected
    with pytest.raises(ValidationError, match="max_edits is a setting of every attack"):
        Limited(max_edits=0)


def test_a_plug_in_that_means_something_else_by_a_common_name_is_refused():
    class Beam(Swaps):
        search: str = "beam"

    with pytest.raises(ValidationError, match="rename it"):
        Beam()


def test_the_search_follows_any_objective(toy_attacker):
    class FarBelow(NamedTuple):
        """Broken where the label's lead is under a limit, whatever the prediction."""

        label: int
        limit: float

        def margins(self, outputs):
            return WrongClass(self.label).margins(outputs) - self.limit

    victim, attack = Victim(Rugged(3)), Swaps(max_edits=1)
    for example in sentences(8):
        search = partial(ExampleAttack(attack, toy_attacker.toolkit, victim, example).audit, 10_000)
        (lead,) = WrongClass(example.label).margins(victim.logits([example.text]).numpy())
        nearly = search(FarBelow(example.label, lead - 1e-9))
        found = WrongClass(example.label).margins(victim.logits([nearly["perturbed_text"]]).numpy())
        assert (nearly["outcome"] == "succeeded") == (found[0] < lead - 1e-9)
        assert search(FarBelow(example.label, lead + 1))["outcome"] == "skipped"
        assert search(FarBelow(example.label, -1e9))["outcome"] == "failed"
