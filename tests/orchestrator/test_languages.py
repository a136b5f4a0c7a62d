import re
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from evaluators.metrics.perturbed import edit_rate
from evaluators.metrics.summarisation import rouge, was_misscored
from evaluators.models.words import CHUNK, WORD
from evaluators.perturbations import Typo, had_other_words
from orchestrator import running
from tests.helpers import toy_grid, write_jsonl
from tests.orchestrator.computing import compute

CHINESE = "这部电影非常好看我很喜欢里面的演员"
GERMAN = "Der Film war überraschend gut, und die Schauspieler haben mich völlig überzeugt"
ENGLISH = "The film at the café was surprisingly good, and Zoë convinced me completely"


@pytest.mark.parametrize(
    ("reference", "summary", "expected"),
    [
        ("วันนี้อากาศดีมาก", "วันนี้อากาศดี", 2 * 9 / (12 + 9)),  # letters, with their marks
        ("tôi bán nhà", "tài bốn nhờ", 0),
        ("iPhone Pro 发布了", "iPhone Pro 停产了", 3 / 5),
        ("Die Größe zählt", "Die Grüße zählen", 1 / 3),
    ],
)
def test_rouge_finds_the_words_of_other_languages(reference, summary, expected):
    assert rouge(reference, summary)["rouge_l"] == pytest.approx(expected)
    assert was_misscored(reference)


@pytest.mark.parametrize("reference", [ENGLISH, "Café opens", "José Mourinho sacked"])
def test_english_with_accents_keeps_the_librarys_scores(reference):
    summary = "Jose saw the caf and Zoë at the café"
    expected = RougeScorer(["rougeL"]).score(reference, summary)["rougeL"].fmeasure
    assert (rouge(reference, summary)["rouge_l"], was_misscored(reference)) == (expected, False)


def test_typos_take_characters_of_a_text_without_spaces():
    left = [len(Typo().apply(CHINESE, Random(seed), None)) for seed in range(200)]
    assert min(left) > len(CHINESE) / 2
    assert sum(left) / 200 == pytest.approx(0.9 * len(CHINESE), rel=0.02)
    assert edit_rate(CHINESE, CHINESE[:-1]) == 1 / len(CHINESE)


def test_a_word_keeps_its_marks():
    assert WORD.findall("यह फ़िल्म अच्छी") == ["यह", "फ़िल्म", "अच्छी"]


@given(st.text(st.characters(max_codepoint=0x52F) | st.sampled_from("’½\u2003 a")))
def test_other_texts_are_cut_as_release_0_1_cut_them(text):
    if not had_other_words(text):
        assert WORD.findall(text) == re.findall(r"[^\W\d_]+(?:['’][^\W\d_]+)*", text)
        assert CHUNK.findall(text) == text.split()


def grid_in(folder, sentence, **evaluation):
    rows = ({"text": f"{sentence} {n}", "label": n % 2} for n in range(40))
    (folder / "synonyms.json").write_text('{"gut": ["fein"]}')
    evaluation |= {"examples": 2, "tagger": "textblob", "synonyms": str(folder / "synonyms.json")}
    data = str(write_jsonl(folder / "data.jsonl", rows))
    return toy_grid(folder, datasets=[data], evaluation=evaluation, training={"epochs": 1})


@pytest.mark.parametrize(("sentence", "flagged"), [(GERMAN, 1), (CHINESE, 1), (ENGLISH, 0)])
def test_english_resources_on_other_text_are_flagged_and_noted_at_planning(
    tmp_path, sentence, flagged
):
    attacks = [{"name": "textfooler", "min_similarity": None}, "deepwordbug"]
    results = compute(grid_in(tmp_path, sentence, attacks=attacks), tmp_path / "out")
    flags = [flag for flag in results.cells[0].flags if flag.name == "not_english"]
    assert [flag.source for flag in flags] == ["textfooler"] * flagged
    assert sum("English tagger" in note for note in results.study.notes) == flagged


@pytest.mark.parametrize(("sentence", "expected"), [(CHINESE, True), (GERMAN, False)])
def test_only_the_typos_that_were_wrong_get_new_keys(tmp_path, sentence, expected):
    study = running.prepare(grid_in(tmp_path, sentence, perturbations=["typo"]), tmp_path / "out")
    assert [*study.cells[0].evaluations][1].texts.is_corrected is expected
