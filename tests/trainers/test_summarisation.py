"""The task: prompts, losses, segments and generation, with real tokenizers and small models."""

import copy
from itertools import groupby
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from evaluators.models.loading import load_tokenizer
from evaluators.models.prompts import Prompter
from trainers import (
    Decoding,
    Example,
    SummarisationTask,
    Summariser,
    TrainingError,
    TrainingSettings,
    train,
)
from trainers.methods import S2R2, SMART, FineTune
from trainers.segments import ModelSegmenter, punctuation_cuts, segment_ids, topic_shifts
from trainers.testing import SUMMARISERS, gradients_of, toy_documents, toy_model, toy_stepper

T5, BART = "google/flan-t5-small", "facebook/bart-base"
GPT2, CHAT = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
ARTICLE = (
    "The council closed the old bridge on Monday after cracks were found in two of its arches."
)


def prompter(model, max_length=64, instruction=None):
    from transformers import AutoConfig

    return Prompter(
        load_tokenizer(model), AutoConfig.from_pretrained(model), max_length, instruction
    )


@pytest.mark.parametrize("architecture", SUMMARISERS)
def test_losses_equal_transformers_own_on_each_example_alone(architecture):
    task = toy_stepper(FineTune(), architecture, task="summarisation", exact=True).task
    examples = toy_documents(6)
    batch = task.collate(task.encode(examples))
    output = task.forward(batch, torch.zeros(*batch.mask.shape, 16))
    targets = [task.prompter.target(example.label, 128).ids for example in examples]
    assert len(output.logits) == sum(map(len, targets))
    assert_close(task.model.get_output_embeddings()(output.target_states), output.logits)
    for example, target, loss in zip(examples, targets, output.losses, strict=True):
        ids = task.prompter.prompt(example.text).ids
        if task.prompter.is_causal:
            ids, target = ids + target, [-100] * len(ids) + target
        expected = task.model(torch.tensor([ids]), labels=torch.tensor([target])).loss
        assert loss.item() == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.parametrize("architecture", ["t5", "bart"])
def test_noise_enters_the_encoders_embeddings_alone(architecture):
    stepper = toy_stepper(FineTune(), architecture, task="summarisation", exact=True)
    task, batch = stepper.task, stepper.task.collate(stepper.rows[:4])
    delta = torch.randn(*batch.mask.shape, 16)
    embeds = task.model.get_encoder().embed_tokens(batch.token_ids) + delta
    expected = task.model(
        inputs_embeds=embeds, attention_mask=batch.mask, labels=batch.labels
    ).logits
    assert_close(task.forward(batch, delta).logits, expected[batch.predicted])


@pytest.mark.parametrize("architecture", SUMMARISERS)
def test_bf16_weights_keep_adapters_and_noise_in_float32(architecture):
    stepper = toy_stepper(
        SMART(epsilon=0), architecture, task="summarisation", precision="bf16", lora={}
    )
    assert stepper.task.word_embeddings.weight.dtype == torch.bfloat16
    assert (
        {parameter.dtype for parameter in stepper.parameters}
        == {stepper.task.dtype}
        == {torch.float32}
    )
    assert stepper.compute_gradients(stepper.rows[:4])["divergence"] == 0
    assert gradients_of(stepper).any()


def test_lora_adapts_query_and_value_in_cross_attention_too():
    stepper = toy_stepper(FineTune(), "bart", task="summarisation", lora={})
    assert len(stepper.context.adapters) == len(stepper.parameters) / 2 == 3 * 2


@pytest.mark.parametrize("model", [T5, BART, GPT2, CHAT])
def test_truncation_keeps_the_instruction(model):
    made = prompter(model, instruction="Read: {text} Now summarise it.")
    whole, cut = (made.prompt(text) for text in (ARTICLE, ARTICLE * 500))
    assert (whole.truncated, cut.truncated) == (False, True)
    assert 62 <= len(cut.ids) <= 64
    assert cut.ids[:12] == whole.ids[:12]
    assert "Now summarise it." in made.tokenizer.decode(cut.ids)
    assert cut.ids[-4:] == whole.ids[-4:]


def test_a_chat_template_prints_the_same_date_on_any_day():
    made = prompter(CHAT, max_length=128)
    tokenizer = copy.deepcopy(made.tokenizer)
    tokenizer.chat_template = "{{ strftime_now('%d %b %Y') }}: {{ messages[0].content }}"
    dated = Prompter(tokenizer, SimpleNamespace(is_encoder_decoder=False), 128, None)
    assert tokenizer.decode(dated.prompt(ARTICLE).ids).startswith("01 Jan 2025: ")


def test_a_chat_model_is_trained_on_its_own_template():
    made = prompter(CHAT, max_length=128)
    turns = [
        {"role": "user", "content": f"Summarise this text.\n\n{ARTICLE}"},
        {"role": "assistant", "content": "A bridge is shut."},
    ]
    expected = made.tokenizer.encode(
        made.tokenizer.apply_chat_template(turns, tokenize=False).strip()
    )
    assert made.prompt(ARTICLE).ids + made.target("A bridge is shut.", 32).ids == expected
    with pytest.raises(TrainingError, match=r"Raise training\.max_length"):
        prompter(CHAT, max_length=16)


@pytest.mark.parametrize("model", [T5, BART, GPT2, CHAT])
def test_segments_end_at_punctuation_but_not_inside_numbers(model):
    made, text = (
        prompter(model),
        "Yes, prices rose by 3.5 points to 1,200; shops had closed early. Why?",
    )
    target = made.target(text, 64)
    ids = segment_ids(target.offsets, punctuation_cuts(text))
    pieces = [
        (s, [t for _, t in group])
        for s, group in groupby(zip(ids, target.ids, strict=True), lambda p: p[0])
    ]
    assert [
        made.tokenizer.decode(tokens).strip() for segment, tokens in pieces if segment >= 0
    ] == [
        "Yes, prices rose by 3.5 points to 1,200;",
        "shops had closed early. Why?",
    ]
    assert (ids[-1], target.ids[-1]) == (-1, made.tokenizer.eos_token_id)


def test_a_shift_of_topic_by_hand():
    words = torch.eye(3)[[0] * 6 + [1] * 7 + [2] * 5]
    assert topic_shifts(words) == [6, 13]


def test_a_t5_model_cuts_between_topics():
    first = "the chef baked fresh bread with butter and cheese"
    text = f"{first} stock markets fell sharply as investors sold bank shares"
    cuts, short, empty = ModelSegmenter(T5).cuts([text, "too short to cut", ""])
    assert min(abs(cut - len(first)) for cut in cuts) <= len(" stock")
    assert short == empty == ()


def test_given_cuts_replace_punctuation():
    task = toy_stepper(S2R2(weight=0), "t5", task="summarisation").task
    (row,) = task.encode([Example("a", "the old door is , not very red", (len("the old door"),))])
    assert row["segments"] == [-1, 0, 0, 0, 1, 1, 1, 1, 1, -1]


@pytest.mark.parametrize("architecture", ["bart", "gpt2"])
def test_a_trained_model_generates_its_targets_and_stops(architecture, tmp_path):
    settings = TrainingSettings(epochs=25, learning_rate=0.01, batch_size=8)
    task = SummarisationTask.load(toy_model(architecture, "summarisation"), settings)
    examples = [Example(e.text, "the sky is not quite old .") for e in toy_documents(24)]
    (folder,) = train(task, FineTune(), settings, examples, examples[:4], tmp_path).checkpoints
    assert (
        Summariser.load(folder).summarise([e.text for e in examples[:5]]) == [examples[0].label] * 5
    )


@pytest.mark.parametrize("model", [T5, GPT2])
def test_a_padded_batch_gives_what_transformers_generates_for_each_text_alone(model):
    texts = [ARTICLE, "Rain is expected.", ""]
    summariser = Summariser.load(model, decoding=Decoding(max_new_tokens=6, beams=2))
    expected = []
    for text in texts:
        ids = summariser.prompter.prompt(text).ids
        generated = summariser.model.generate(torch.tensor([ids]), max_new_tokens=6, num_beams=2)[0]
        new = generated[len(ids) :] if model == GPT2 else generated
        expected.append(summariser.prompter.tokenizer.decode(new, skip_special_tokens=True).strip())
    assert summariser.summarise(texts) == expected


def test_early_stopping_ends_a_beam_search_before_longer_summaries_overtake():
    settings = {"beams": 2, "max_new_tokens": 40, "length_penalty": 3}
    patient = Summariser.load(T5, decoding=Decoding(**settings))
    early = patient.with_decoding(Decoding(**settings, early_stopping=True))
    ids = torch.tensor([patient.prompter.prompt(ARTICLE).ids])
    generated = patient.model.generate(
        ids, num_beams=2, max_new_tokens=40, length_penalty=3.0, early_stopping=True
    )
    expected = patient.prompter.tokenizer.decode(generated[0], skip_special_tokens=True)
    assert early.summarise([ARTICLE]) == [expected]
    assert len(patient.summarise([ARTICLE])[0]) > len(expected)
    with pytest.raises(ValueError, match="early_stopping has no effect with one beam"):
        Decoding(early_stopping=True)


def test_only_the_given_decoding_applies_and_only_to_the_summary(tmp_path):
    summariser = Summariser.load(
        toy_model("gpt2", "summarisation"), decoding=Decoding(min_new_tokens=20, max_new_tokens=20)
    )
    every_word = " ".join(summariser.prompter.tokenizer.get_vocab())
    (greedy,) = summariser.summarise([every_word])
    assert len(set(greedy.split())) < len(greedy.split())
    (varied,) = summariser.with_decoding(
        Decoding(min_new_tokens=8, max_new_tokens=8, no_repeat_ngram=1)
    ).summarise([every_word])
    assert len(set(varied.split())) == len(varied.split()) > 4

    summariser.model.generation_config.no_repeat_ngram_size = 1
    summariser.model.save_pretrained(tmp_path)
    summariser.prompter.tokenizer.save_pretrained(tmp_path)
    assert Summariser.load(tmp_path, decoding=summariser.decoding).summarise([every_word]) == [
        greedy
    ]
