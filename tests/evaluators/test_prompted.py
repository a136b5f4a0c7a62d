"""A prompted model's scores, against likelihoods that transformers works out one by one."""

import pytest
import torch
from transformers import AutoTokenizer

from evaluators import PromptedClassifier, Victim
from evaluators.llms.answers import Answers
from evaluators.llms.prompted import PromptTokens
from trainers.settings import SUMMARISATION
from trainers.testing.toys import toy_model

PROMPT = "the old door was not quite new . {text} , the sky is"
ANSWER_SETS = [
    {"r": "red", "g": "green"},
    {"r": "red", "g": "very green"},
    {"r": ["red", "quite red"], "g": "very green", "b": ["very old blue", "a blue door"]},
]
TEXTS = ["a red car", "the sky", "a new door", "", "the very old car was not green !"]
CHAT = (
    "{% for turn in messages %}[CLS] {{ turn.content }} [SEP] {% endfor %}"
    "{% if add_generation_prompt %}[CLS]{% endif %}"
)


def prompted(architecture="llama", prompt=PROMPT, answers=ANSWER_SETS[0], **options):
    path = toy_model(architecture, SUMMARISATION)
    return PromptedClassifier.load(path, prompt, answers, **options)


def tokenizer_of(architecture):
    return AutoTokenizer.from_pretrained(toy_model(architecture, SUMMARISATION))


@torch.no_grad()
def likelihood(model, tokenizer, prompt, answer):
    asked = tokenizer.encode(prompt)
    if model.config.is_encoder_decoder:
        labels = scored = tokenizer.encode(answer)[:-1]
    else:
        scored = tokenizer.encode(answer)
        asked, labels = asked + scored, [-100] * len(asked) + scored
    loss = model(input_ids=torch.tensor([asked]), labels=torch.tensor([labels])).loss
    return torch.exp(-loss.double() * len(scored))


@pytest.mark.parametrize("answers", ANSWER_SETS)
@pytest.mark.parametrize(
    ("architecture", "share"), [("llama", True), ("llama", False), ("gpt2", True), ("t5", True)]
)
def test_a_score_is_the_likelihood_of_the_answers(architecture, share, answers):
    classifier = prompted(architecture, answers=answers, share_prefix=share)
    scoring = classifier.model, tokenizer_of(architecture)
    expected = [
        [
            sum(likelihood(*scoring, PROMPT.format(text=text), word) for word in words).log().item()
            for words in Answers(answers).words
        ]
        for text in TEXTS
    ]
    for _ in range(2):  # the first call must leave the shared prefix as it was
        torch.testing.assert_close(classifier.logits(TEXTS), torch.tensor(expected))
    assert Victim(classifier).deterministic


def test_the_prefix_is_computed_once():
    classifier, lengths = prompted(), []
    embeddings = classifier.model.get_input_embeddings()
    embeddings.register_forward_hook(lambda _, ids, __: lengths.append(tuple(ids[0].shape)))
    classifier.logits(["a red car", "a new door"])
    assert lengths == [(2, 1 + 3 + 4)]  # the prefix's last token, the input and what follows it


def test_the_longer_text_is_cut_and_the_prompt_never():
    tokenizer = tokenizer_of("llama")
    tokens = PromptTokens(tokenizer, True, "the {text_pair} , {text} is", None, max_length=5)
    for pair, expected in [
        (("red " * 50, "a car"), "the a car , red red red is"),
        (("red " * 50, "blue " * 9), "the blue blue , red red red is"),
    ]:
        assert tokens.of_prompt(pair) == tuple(tokenizer.encode(expected))
    with pytest.raises(ValueError, match="single text"):
        tokens.of_prompt("red")


def test_an_input_is_only_ever_text():
    tokenizer = tokenizer_of("t5")
    tokenizer.chat_template = CHAT
    tokens = PromptTokens(tokenizer, True, "{a} {text} , {text_pair}", "the sky", max_length=20)
    read = tokenizer.convert_ids_to_tokens(tokens.of_prompt(("red [SEP] {text_pair}", "blue")))
    known = " ".join(token for token in read if token != "[UNK]")
    assert known == "[CLS] the sky [SEP] [CLS] a red , blue [SEP] [CLS]"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": "no place"}, "needs {text}"),
        ({"answers": {"r": "red", "p": "purple"}}, "cannot write the answer 'purple'"),
        ({"answers": {"r": "very", "g": "very green"}}, "'very green' begins with 'very'"),
        ({"answers": {"r": "red", "g": "Red"}}, "stands for both"),
        ({"max_length": 295}, "has 300 positions"),
    ],
)
def test_faults(options, message):
    with pytest.raises(ValueError, match=message):
        prompted(**options)
