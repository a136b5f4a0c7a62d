"""The standard attacks, against a brute force that shares no code with them."""

import itertools
import math
import re
import tracemalloc
from collections import Counter
from functools import cache
from typing import ClassVar

import numpy as np
import pytest
import torch
import transformers

from evaluators import Attacker, Example, Resources, Victim
from evaluators.attacks import AnySynonym, AnyTypo, AnyUnicode
from evaluators.attacks.downloads import wordnet_root
from evaluators.attacks.exhaustive import subsets
from evaluators.attacks.standard import ProductAttack, disguises, lists_hash, typos
from evaluators.audit import attack_again
from evaluators.models.splicing import Splicer, SplicingDiffers
from tests.helpers import TINY_BERT
from trainers import Classifier

TOKENIZERS = {
    "WordPiece": TINY_BERT,
    "byte-level BPE": "FacebookAI/roberta-base",
    "SentencePiece": "google-t5/t5-small",
}
SWAPS = {
    "film": ["movie", "fi lm", "Film", "f\u200bilm"],
    "good": ["fine", "goood", "g\u043eod"],
    "dull": ["flat", "", "dúll"],
    "plot": ["tale", "ｐｌｏｔ"],
    "well": ["badly", "we'll"],
    "made": ["built"],
}
TEXTS = [
    "good film, dull plot.",
    "  a (well-made) film  with a\tdull\nplot ",
    ("is the plot dull?", "a good film, well made"),
    "a good film " + "and so on " * 3 + "with a dull plot that is well made",
    ("a good film " + "and so on " * 3 + "dull", "the plot is well made, and so on and on"),
]


class Listed(ProductAttack):
    name = "listed"
    swaps: ClassVar = SWAPS

    def options(self, words, owner):
        return [self.swaps.get(word, []) for word in words]


def every_text(text, swaps, most):
    parts = [text] if isinstance(text, str) else list(text)
    pieces = re.split(r"([a-z]+)", "\0".join(parts))
    for chosen in itertools.product(*([piece, *swaps.get(piece, [])] for piece in pieces)):
        if 0 < sum(new != old for new, old in zip(chosen, pieces, strict=True)) <= most:
            made = "".join(chosen).split("\0")
            yield made[0] if isinstance(text, str) else tuple(made)


@cache
def random_bert(kind):
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZERS[kind])
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=len(tokenizer),
        num_hidden_layers=2,
        initializer_range=0.4,
        pad_token_id=tokenizer.pad_token_id,
        **sizes,
    )
    return transformers.BertForSequenceClassification(config).eval(), tokenizer


def plain_margin(model, tokenizer, text):
    parts = [text] if isinstance(text, str) else text
    inputs = tokenizer(*parts, truncation=True, max_length=18, return_tensors="pt")
    with torch.no_grad():
        first, second = model(**inputs).logits[0].tolist()
    return first - second


@pytest.mark.parametrize("text", TEXTS, ids=["plain", "spaces", "pair", "cut", "cut pair"])
@pytest.mark.parametrize("kind", TOKENIZERS)
@pytest.mark.parametrize("most", [1, 3])
def test_the_search_finds_the_single_worst_text_or_proves_that_none_is_worse(kind, text, most):
    model, tokenizer = random_bert(kind)
    margins = {own: plain_margin(model, tokenizer, own) for own in every_text(text, SWAPS, most)}
    start = plain_margin(model, tokenizer, text)
    # The class is the one from which some text leads further away.
    sign = 1 if start - min(margins.values()) > max(margins.values()) - start else -1
    worst = min(sign * margin for margin in margins.values())
    bias, example = model.classifier.bias.data, Example("a", text, int(sign < 0))
    for slack, outcome in ((-1e-4, "succeeded"), (1e-4, "failed")):
        bias[0] -= sign * (worst - slack)
        victim = Victim(Classifier(model, tokenizer, max_length=18))
        assert victim.is_packed
        (record,) = Attacker().attack(victim, Listed(max_edits=most), [example])
        bias.zero_()
        assert (record["outcome"], record["proven"]) == (outcome, outcome == "failed")
        if outcome == "succeeded":
            assert sign * margins[record["perturbed_text"]] < worst + 2e-4
        assert record["queries"] <= len(margins) + 1


@pytest.mark.parametrize("kind", TOKENIZERS)
@pytest.mark.parametrize("attack", [AnyTypo(max_edits=2), AnyUnicode(max_edits=2)], ids=str)
def test_spliced_tokens_are_the_tokenizers(kind, attack, reviews):
    model, tokenizer = random_bert(kind)
    classifier, random = Classifier(model, tokenizer, max_length=24), np.random.default_rng(0)
    spliced = 0
    for review in reviews[:20]:
        texts = attack.texts_of(review.text, None)
        try:
            splicer = Splicer(classifier, review.text, texts.edits)
        except SplicingDiffers:
            continue
        pairs = np.sort(random.integers(len(texts.edits), size=(40, 2)))
        rows, can = splicer.spliced(pairs)
        made = [texts.text_of(pair) for pair in pairs[can]]
        expected = tokenizer(made, truncation=True, max_length=24)["input_ids"]
        assert [own.tolist() for own in np.split(rows.ids, rows.lengths.cumsum()[:-1])] == expected
        spliced += 1
    assert spliced >= 18


def test_a_tokenizer_that_reads_across_words_gets_whole_texts():
    from tokenizers import normalizers

    model, _ = random_bert("WordPiece")
    tokenizer = transformers.AutoTokenizer.from_pretrained(TINY_BERT)
    tokenizer.backend_tokenizer.normalizer = normalizers.Replace("fine movie", "disaster")
    text, swaps = "a good film", {"good": ["fine"], "film": ["movie"]}
    margins = {own: plain_margin(model, tokenizer, own) for own in every_text(text, swaps, 2)}
    logits = Victim(Classifier(model, tokenizer, max_length=18)).logits([*margins])
    assert (logits[:, 0] - logits[:, 1]).tolist() == pytest.approx([*margins.values()], abs=1e-4)
    texts = Listed(max_edits=2).texts_of(text, None)
    splicer = Splicer(Classifier(model, tokenizer, max_length=18), text, texts.edits)
    both = [n for n, edit in enumerate(texts.edits) if edit.text in ("fine", "movie")]
    with pytest.raises(SplicingDiffers):
        splicer.check(splicer.spliced(np.array([both]))[0], "a fine movie")


class Recorder:
    deterministic, classes = True, 2

    def __init__(self, fatal=None, gives="scores"):
        self.fatal, self.gives, self.seen = fatal, gives, Counter()

    def logits(self, texts):
        self.seen.update(texts)
        wrong = [int(text == self.fatal) for text in texts]
        return wrong if self.gives == "labels" else [[0.5, own] for own in wrong]


@pytest.mark.parametrize("gives", ["scores", "labels"])
def test_a_victim_that_only_one_triple_of_edits_fools(gives):
    example = Example("a", "a good film, well made, with no dull plot", 0)
    fatal = "a goood film, we'll made, with no dull tale"
    (found,) = Attacker().attack(Recorder(fatal, gives), Listed(max_edits=3), [example])
    assert (found["perturbed_text"], found["words_changed"]) == (fatal, 3)
    victim = Recorder(fatal, gives)
    (safe,) = Attacker().attack(victim, Listed(max_edits=2), [example])
    everything = [*every_text(example.text, SWAPS, 2), example.text]
    assert safe["proven"]
    assert victim.seen == Counter(everything)
    assert safe["queries"] == len(everything)
    assert Listed(max_edits=2).texts_of(example.text, None).count() == len(everything) - 1


def test_a_budget_leaves_a_bracket_and_goes_to_the_likeliest_texts_first():
    class Additive:
        deterministic = True

        def logits(self, texts):
            harm = {"fine": 1, "tale": 1, "badly": 1}
            return [[2.5, sum(harm.get(word, 0) for word in text.split())] for text in texts]

    attack = Listed(max_edits=3, query_budget=120)
    weak, strong = "good plot well " + "film " * 10, "good plot " + "film " * 10
    assert attack.texts_of(weak, None).count() > 10_000
    broken, unknown = Attacker().attack(
        Additive(), attack, [Example("a", weak, 0), Example("b", strong, 0)]
    )
    assert broken["perturbed_text"].startswith("fine tale badly")
    assert (unknown["outcome"], unknown["proven"], unknown["queries"]) == (
        "out_of_budget",
        False,
        120,
    )


def test_a_model_that_is_not_known_to_repeat_itself_is_not_proven():
    victim = Recorder()
    victim.deterministic = None
    (record,) = Attacker().attack(victim, AnyTypo(), [Example("a", "a good film", 0)])
    assert (record["outcome"], record["proven"]) == ("failed", False)


@pytest.mark.parametrize(
    ("deterministic", "budget", "is_asked"),
    [(False, None, False), (True, None, False), (None, None, True), (False, 3, True)],
)
def test_the_audit_repeats_a_set_only_if_that_could_end_otherwise(deterministic, budget, is_asked):
    victim, examples = Recorder(), [Example("a", "a good film", 0)]
    victim.deterministic = deterministic
    (record,) = attack_again(Attacker(), victim, [AnyTypo(query_budget=budget)], examples, 1)
    assert record["outcome"] == ("out_of_budget" if budget else "failed")
    assert bool(victim.seen) == is_asked


def test_the_set_knows_its_own_texts():
    text = ("is the plot dull?", "a good film")
    texts, inside = Listed(max_edits=2).texts_of(text, None), set(every_text(text, SWAPS, 2))
    for other in every_text(text, SWAPS | {"the": ["a"]}, 3):
        assert texts.holds(other) == (other in inside)
    only_second = Listed(field="text_pair").texts_of(text, None)
    assert {edit.part for edit in only_second.edits} == {1}


def test_typos_keep_the_ends_of_a_word_in_any_alphabet():
    near = [f"f{key}lm" for key in "uojk"] + [f"fi{key}m" for key in "kop"]
    assert set(typos("film")) == {"flm", "fim", "fiilm", "fillm", "flim", *near}
    assert typos("bad") == []
    assert {"кно", "книо", "кмно"} <= set(typos("кино"))
    assert "cfé" in typos("café")
    assert all(own.endswith("e\u0301") for own in typos("cafe\u0301"))
    assert "किबेंल" in typos("किताबेंल")  # a letter goes with its vowel sign


def test_disguises_of_a_word():
    assert set(disguises("ox")) == {
        *("ｏｘ", "o x", "o\u200bx", "o\u0301x", "ox\u0301", "\u043ex", "o\u0445")
    }
    assert "\u006fн" in disguises("он")


@pytest.mark.skipif(not wordnet_root(), reason="needs WordNet (wordnet-base)")
def test_synonyms_keep_the_part_of_speech_and_the_polarity(tmp_path):
    path = tmp_path / "synonyms.json"
    path.write_text(
        '{"good": ["fine", "bad", "goodness", "not", "solid"], "film": ["movie", "quickly"],'
        ' "the": ["that"], "never": ["always"]}'
    )
    attacker = Attacker(Resources(synonyms=str(path), tagger="textblob"))
    texts = AnySynonym().texts_of("The good film never ends", attacker)
    assert [edit.text for edit in texts.edits] == ["fine", "solid", "movie"]
    assert texts.count() == 5
    assert len(AnySynonym(candidates=1).texts_of("The good film", attacker).edits) == 2


def test_the_suites_own_lists_change_only_with_its_version():
    assert (AnyTypo.version, lists_hash({})) == (1, "3d76abdf")
    assert lists_hash({"synonyms": "one"}) != lists_hash({"synonyms": "another"})


@pytest.mark.parametrize(("count", "size"), [(5, 2), (31, 3), (9, 9), (3, 4)])
def test_subsets_come_once_each_and_those_of_the_first_come_first(count, size):
    listed = [tuple(row) for block in subsets(count, size) for row in block.tolist()]
    assert listed == sorted(own[::-1] for own in itertools.combinations(range(count), size))


def test_memory_does_not_grow_with_the_set():
    class Many(ProductAttack):
        name = "many"

        def options(self, words, owner):
            return [[f"w{n}" for n in range(50)] for _ in words]

    model, tokenizer = random_bert("WordPiece")
    model.classifier.bias.data[0] = 100
    victim, peaks = Victim(Classifier(model, tokenizer, max_length=64)), []
    example = Example("a", "one two three four five six", 0)
    assert Many(max_edits=3).texts_of(example.text, None).count() > math.comb(6, 3) * 50**3
    for budget in (15_000, 60_000):
        tracemalloc.start()
        (record,) = Attacker().attack(victim, Many(max_edits=3, query_budget=budget), [example])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert record["queries"] == budget
    model.classifier.bias.data.zero_()
    assert peaks[1] < 1.3 * peaks[0]
