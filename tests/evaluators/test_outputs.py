"""Attacks on generated text, against generating for every text with transformers alone."""

import itertools
from functools import cache

import pytest
import torch

from evaluators import Attacker, Document
from evaluators.attacks import AnyTypo, Charmer, DeepWordBug
from evaluators.attacks.worst_output import WorstOutput
from evaluators.metrics.inventions import inventions
from evaluators.models.forcing import Forcer
from evaluators.models.summariser import _of_like_length
from evaluators.models.writer import Writer
from evaluators.perturbations import _rewords
from evaluators.protocols import ANSWERS, RowText
from evaluators.scorers import F1, ExactMatch, LastNumber
from tests.evaluators.test_standard import Listed, every_text
from trainers import Decoding, Summariser

MODELS = {"encoder-decoder": "google/flan-t5-small", "decoder-only": "distilbert/distilgpt2"}
PROMPT = "{context}\n\nQuestion: {text}\nAnswer:"
CONTEXT = "The good film was made in Oslo in 1990. Its plot is dull."
SWAPS = {
    "film": ["fiml", "plot"],
    "made": ["mdae", "seen", "dated"],
    "was": ["wsa"],
    "where": ["when"],
}


class Few(Listed):
    swaps = SWAPS


@cache
def model_of(kind):
    return Summariser.load(MODELS[kind], instruction=PROMPT, decoding=Decoding(max_new_tokens=5))


@cache
def plainly(kind, question):
    model = model_of(kind)
    tokenizer = model.prompter.tokenizer
    ids = tokenizer(PROMPT.format(context=CONTEXT, text=question), return_tensors="pt")
    written = model.model.generate(**ids, max_new_tokens=5, do_sample=False)[0].tolist()
    own = written[1:] if kind == "encoder-decoder" else written[ids["input_ids"].shape[1] :]
    return tuple(own), tokenizer.decode(own, skip_special_tokens=True).strip()


def attacked(model, attack, document, scorer=None, generations=None):
    ((_, record),) = Attacker().attack_outputs(model, [(attack, document)], scorer, generations)
    assert "error" not in record, record["error"]
    return record


@pytest.mark.parametrize("kind", MODELS)
def test_forcing_tells_whether_and_where_greedy_decoding_departs(kind):
    model, question = model_of(kind), "where was the film made?"
    output, _ = plainly(kind, question)
    questions = [*every_text(question, SWAPS, 2), "Who?", "When was it made?"]
    prompts = [
        tuple(model.prompter.prompt(RowText(q, {"context": CONTEXT})).ids) for q in questions
    ]
    forcer, seen = Forcer(model), set()
    for own, forced in zip(questions, forcer([(ids, output) for ids in prompts]), strict=True):
        pairs = enumerate(zip(output, plainly(kind, own)[0], strict=False))
        assert forced.departure == next(((n, new) for n, (old, new) in pairs if old != new), None)
        seen.add(forced.departure is None)
    assert seen == {True, False}
    assert forcer._shares_prefix == (kind == "decoder-only")


@pytest.mark.parametrize("kind", MODELS)
def test_the_worst_answer_is_that_of_brute_force(kind):
    question, scorer = "where was the film made?", F1()
    right = [plainly(kind, question)[1], "Oslo"]
    document = Document("a", RowText(question, {"context": CONTEXT, ANSWERS: right}), right[0])
    for most in (1, 2):
        scores = [
            scorer.best(plainly(kind, q)[1], right) for q in every_text(question, SWAPS, most)
        ]
        record = attacked(model_of(kind), Few(max_edits=most), document, scorer)
        assert (record["score"], record["exact"]) == (min(1, *scores), True)
        assert record["proven"] == (min(scores) > 0.5)
        assert record["perturbed_summary"] == plainly(kind, str(record["perturbed_text"]))[1]


def test_an_answer_is_proven_without_generating_but_not_under_beams():
    class Harmless(Listed):
        swaps = {"film": ["movie", "flim"]}  # noqa: RUF012

    text = RowText("where was the film made?", {"context": CONTEXT})
    model, document = model_of("encoder-decoder"), Document("a", text, "Oslo")
    record = attacked(model, Harmless(), document, ExactMatch())
    assert (record["proven"], record["queries"], record["generations"]) == (True, 2, 0)
    beams = model.with_decoding(Decoding(max_new_tokens=5, beams=2))
    assert attacked(beams, Harmless(), document, ExactMatch())["generations"] == 2


@pytest.mark.parametrize("kind", MODELS)
def test_a_large_set_is_searched_within_both_budgets(kind):
    text = RowText(
        "Where exactly was this rather famous film made, please?", {"context": CONTEXT, ANSWERS: []}
    )
    attack = AnyTypo(max_edits=2, query_budget=24)
    record = attacked(model_of(kind), attack, Document("a", text, ""), generations=6)
    assert (record["clean_score"], record["proven"]) == (1, False)
    assert record["queries"] <= 24
    assert record["generations"] <= 6
    assert record["score"] == min(record["searched"], record["control"])
    assert attack.texts_of(text, None).holds(record["perturbed_text"])
    assert not any(weight.grad is not None for weight in model_of(kind).model.parameters())


class Echo:
    """Writes the words that it knows."""

    deterministic = True

    def __init__(self, known):
        self.known, self.asked = known.split(), []

    def summarise(self, texts):
        self.asked += texts
        return [" ".join(word for word in text.split() if word in self.known) for text in texts]


def test_a_black_box_is_searched_deeper_than_its_control():
    known = "quick brown foxes jump"
    text = " ".join(
        itertools.chain(*zip(known.split(), ["nothing here matters much today"] * 4, strict=True))
    )
    documents = [Document(str(n), text, known) for n in range(8)]
    work = [(AnyTypo(max_edits=3), document) for document in documents]
    records = [record for _, record in Attacker().attack_outputs(Echo(known), work, F1(), 72)]
    searched, control = (
        sum(record[name] for record in records) for name in ("searched", "control")
    )
    assert 8 * 0.4 <= searched < control - 0.5  # at 0.4, one of the four words is left


@pytest.mark.parametrize(
    "attack", [DeepWordBug(max_edits=1), Charmer(max_edits=1)], ids=["deepwordbug", "charmer"]
)
def test_a_published_attacks_edits_are_searched_too(attack):
    record = attacked(Echo("foxes"), attack, Document("a", "the foxes", "foxes"))
    assert (record["outcome"], record["score"], record["words_changed"]) == ("succeeded", 0, 1)


def test_a_long_context_is_cut_and_the_question_kept():
    model = Summariser.load(MODELS["encoder-decoder"], instruction=PROMPT, max_length=32)
    prompt = model.prompter.prompt(RowText("Where is {context}?", {"context": CONTEXT * 9}))
    read = model.prompter.tokenizer.decode(torch.tensor(prompt.ids))
    assert (prompt.truncated, len(prompt.ids) <= 32) == (True, True)
    assert read.startswith("The good film")
    assert "Where is" in read
    assert read.count("context") == 1


@pytest.mark.parametrize(
    ("scorer", "output", "references", "value"),
    [
        (ExactMatch(), "The Eiffel  Tower.", ["Louvre", "eiffel tower"], 1),
        (ExactMatch(), "Eiffel", ["eiffel tower"], 0),
        (F1(), "the tall Eiffel Tower", ["Eiffel Tower in Paris"], 4 / 7),
        (F1(), "北京市", ["北京"], 0.8),
        (LastNumber(), "3 + 4 is 7, so $1,200.50.", ["#### 1200.5"], 1),
        (LastNumber(), "pages 3-4", ["4"], 1),
        (LastNumber(), "-4", ["4"], 0),
        (LastNumber(), "none", ["none"], 0),
    ],
)
def test_scorers(scorer, output, references, value):
    assert scorer.best(output, references) == pytest.approx(value)


def test_inventions_are_numbers_and_names_that_the_source_lacks():
    source = RowText("In 1990 some 1,200 people left oslo.", {"context": "Anna saw it."})
    assert inventions("Crowds left Oslo in 1990, said Anna. All 1200 did.", source) == set()
    assert inventions("Some 300 left Bergen.", source) == {"300", "Bergen"}


def test_a_paraphrase_must_keep_its_sentences_meaning():
    sentence = "The council did not approve the 3 new schools."
    assert _rewords("The 3 new schools weren't approved by the council.", sentence)
    lost = "unanswerable", "The council approved the 3 new schools.", sentence.replace("3", "5")
    assert not any(
        _rewords(own, sentence) for own in (*lost, "Nobody went near 3 of those places.")
    )


def test_the_control_spends_all_its_edits_on_words_that_are_read():
    model = Summariser.load(
        MODELS["encoder-decoder"], max_length=24, decoding=Decoding(max_new_tokens=5)
    )
    text, writer = "The little film about winter sailing was dull. " * 30, Writer(model)
    (clean,) = writer.write([writer.input(text)])
    texts = AnyTypo(max_edits=2).texts_of(text, Attacker())
    scores = itertools.count(99, -1)  # so that the last text of the control is its worst
    for seed in "abcd":
        search = WorstOutput(texts, writer, clean, lambda _: next(scores), lambda _: True, seed)
        search.generated = 2
        edits = [texts.edits[edit] for edit in search.control().combination]
        assert [edit.start < 110 for edit in edits] == [True, True]


def test_prompts_of_unlike_length_are_not_padded_to_each_other():
    def sizes(*lengths):
        return [*map(len, _of_like_length([[0] * length for length in lengths], 4))]

    assert sizes(500, 120, 110, 100, 90, 80) == [1, 4, 1]
    assert sizes(130, 120, 110, 100, 90, 80) == [4, 2]
