"""Checkpoints, adapters and templates as people have them, against plain transformers and PEFT."""

import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from evaluators import PromptedClassifier
from evaluators.models.loading import ModelError, load_tokenizer
from evaluators.models.prompts import render_chat
from trainers import Classifier, Decoding, Summariser
from trainers.settings import SUMMARISATION
from trainers.testing.toys import toy_model

TEXTS = ["a red car", "the very old sky was not quite green", "a new door"]
ANSWERS = {"r": "red", "g": "very green"}
Q_AND_V = {"target_modules": ["q_proj", "v_proj"]}
KINDS = {
    "lora": (peft.LoraConfig, Q_AND_V),
    "dora": (peft.LoraConfig, Q_AND_V | {"use_dora": True}),
    "embedding": (peft.LoraConfig, {"target_modules": ["embed_tokens", "q_proj"]}),
    "tokens": (peft.LoraConfig, Q_AND_V | {"trainable_token_indices": [5, 6]}),
    "adalora": (peft.AdaLoraConfig, Q_AND_V | {"total_step": 9}),
    "ia3": (peft.IA3Config, {}),
    "loha": (peft.LoHaConfig, Q_AND_V),
    "lokr": (peft.LoKrConfig, Q_AND_V),
    "vera": (peft.VeraConfig, Q_AND_V),
    "norms": (peft.LNTuningConfig, {}),
    "prompt": (peft.PromptTuningConfig, {"num_virtual_tokens": 3}),
    "prefix": (peft.PrefixTuningConfig, {"num_virtual_tokens": 3}),
    "p-tuning": (peft.PromptEncoderConfig, {"num_virtual_tokens": 3, "encoder_hidden_size": 8}),
}
TURNS = "{% for t in messages %}<{{ t.role }}>REPLY{{ t.content }}</>{% endfor %}"


def tokenizer_of(architecture="llama"):
    return transformers.AutoTokenizer.from_pretrained(toy_model(architecture, SUMMARISATION))


def saved_adapters(folder, kind="lora", head="CausalLM", tokens=None):
    """The model with adapters that have been moved from where they start."""
    base = shutil.copytree(toy_model("llama", SUMMARISATION), folder / "base")
    # With tied embeddings, merging an adapter into the input's would change the output's too.
    tied = transformers.AutoConfig.from_pretrained(base, tie_word_embeddings=True)
    transformers.AutoModelForCausalLM.from_config(tied).save_pretrained(base)
    torch.manual_seed(0)
    model = getattr(transformers, f"AutoModelFor{head}").from_pretrained(base)
    model.config.pad_token_id = tokenizer_of().pad_token_id or 2
    if tokens:
        model.resize_token_embeddings(tokens, mean_resizing=False)
    config, settings = KINDS[kind]
    task = "CAUSAL_LM" if head == "CausalLM" else "SEQ_CLS"
    model = peft.get_peft_model(model, config(task_type=task, **settings))
    for parameter in (p for p in model.parameters() if p.requires_grad):
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder / "adapters", save_embedding_layers=bool(tokens))
    return model.eval().requires_grad_(False), folder / "adapters", base


def likelihoods(model, tokenizer, prompt):
    def of(answer):
        asked, written = (
            tokenizer.encode(prompt),
            tokenizer.encode(answer, add_special_tokens=False),
        )
        ids = torch.tensor([asked + written[:-1]])
        logits = model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits[
            0, -len(written) :
        ]
        return logits.log_softmax(1)[range(len(written)), written].sum()

    return torch.stack([of(answer) for answer in ANSWERS.values()])


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_that_writes_under_any_adapters(tmp_path, kind):
    theirs, adapters, base = saved_adapters(tmp_path, kind)
    tokenizer = tokenizer_of()
    ours = PromptedClassifier.load(base, "the door is {text}", ANSWERS, adapters=adapters)
    expected = [likelihoods(theirs, tokenizer, f"the door is {text}") for text in TEXTS]
    torch.testing.assert_close(ours.logits(TEXTS), torch.stack(expected), rtol=1e-4, atol=1e-4)

    def written(text):
        ids = torch.tensor([tokenizer.encode(text)])
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        new = theirs.generate(**inputs, max_new_tokens=5, do_sample=False)[0, ids.shape[1] :]
        return tokenizer.decode(new, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    summariser = Summariser.load(
        adapters, instruction="{text}", decoding=Decoding(max_new_tokens=5)
    )
    assert summariser.summarise(TEXTS) == [written(text).strip() for text in TEXTS]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "prefix"])
def test_a_classifier_under_any_adapters(tmp_path, kind):
    theirs, adapters, _ = saved_adapters(tmp_path, kind, "SequenceClassification")
    inputs = (tokenizer_of()(t, return_tensors="pt", return_token_type_ids=False) for t in TEXTS)
    expected = torch.cat([theirs(**each).logits for each in inputs])
    torch.testing.assert_close(
        Classifier.load(adapters).logits(TEXTS), expected, rtol=1e-4, atol=1e-4
    )


def test_adapters_bring_their_own_tokens_and_template(tmp_path):
    tokenizer = tokenizer_of()
    tokenizer.add_tokens(["zebra"])
    tokenizer.chat_template = "zebra {{ messages[0].content }} zebra"
    theirs, adapters, base = saved_adapters(tmp_path, tokens=len(tokenizer))
    tokenizer.save_pretrained(adapters)
    ours = PromptedClassifier.load(base, "{text}", ANSWERS, adapters=adapters)
    expected = likelihoods(theirs, tokenizer, "zebra a red car zebra")
    torch.testing.assert_close(ours.logits(["a red car"])[0], expected, rtol=1e-4, atol=1e-4)
    assert Summariser.load(adapters).prompter.tokenizer.chat_template == tokenizer.chat_template


@pytest.mark.parametrize(
    ("rename", "fits"),
    [
        (lambda name: f"_orig_mod.{name}", True),
        (lambda name: name.replace("base_model.model.", "base_model.model._orig_mod."), True),
        (lambda name: name.replace("layers.1", "layers.7"), False),
        (lambda name: None if "layers.1" in name else name, False),
    ],
)
def test_weights_that_match_no_layer(tmp_path, rename, fits):
    _, adapters, _ = saved_adapters(tmp_path, head="SequenceClassification")
    expected, file = Classifier.load(adapters).logits(TEXTS), adapters / "adapter_model.safetensors"
    save_file({rename(n): w.clone() for n, w in load_file(file).items() if rename(n)}, file)
    if fits:
        torch.testing.assert_close(Classifier.load(adapters).logits(TEXTS), expected)
    else:
        with pytest.raises(ModelError, match="do not fit the layers"):
            Classifier.load(adapters)


@pytest.mark.parametrize("own_pad_id", [None, 3, -1])
def test_a_head_reads_the_token_that_it_was_trained_on(tmp_path, own_pad_id):
    tokenizer = tokenizer_of("t5")  # it ends each text with its end token
    tokenizer.pad_token = tokenizer.eos_token
    base = toy_model("llama", SUMMARISATION)
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(base).eval()
    theirs.config.pad_token_id = own_pad_id
    theirs.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    expected = torch.cat([theirs(torch.tensor([tokenizer.encode(t)])).logits for t in TEXTS])
    torch.testing.assert_close(Classifier.load(tmp_path).logits(TEXTS), expected)


@pytest.mark.parametrize(
    ("template", "opening", "expected"),
    [
        (TURNS, "", "<system>S</><user>U</><assistant>"),
        (TURNS, "<think>\\n", "<system>S</><user>U</><assistant><think>\n\n</think>\n\n"),
        (
            TURNS.replace("REPLY", "{{ '<final>' if t.role == 'assistant' }}"),
            "",
            "<system>S</><user>U</><assistant><final>",
        ),
        (
            "{{ raise_exception('No.') if messages[0].role == 'system' }}" + TURNS,
            "",
            "<user>S\n\nU</><assistant>",
        ),
        (
            TURNS.replace("messages", "messages if t.role != 'system'"),
            "",
            "<user>S\n\nU</><assistant>",
        ),
    ],
)
def test_a_prompt_ends_where_the_answer_begins(template, opening, expected):
    tokenizer = tokenizer_of()
    reply = f"{{{{ '<assistant>{opening}' if add_generation_prompt }}}}"
    tokenizer.chat_template = template.replace("REPLY", "") + reply
    assert render_chat(tokenizer, "U", "S") == (expected, "")


def scripted(folder, script):
    """A chat model in which each word of the script follows from the word before it."""
    tokenizer = tokenizer_of()
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=True)
    tokenizer.chat_template = "{{ messages[0].content }}{{ ' sky' if add_generation_prompt }}"
    size = len(tokenizer)
    config = transformers.LlamaConfig(
        vocab_size=size,
        hidden_size=2 * size,
        intermediate_size=2,
        num_hidden_layers=1,
        num_attention_heads=1,
        eos_token_id=tokenizer.eos_token_id,
    )
    model = transformers.LlamaForCausalLM(config).requires_grad_(False)
    model.model.embed_tokens.weight.copy_(torch.eye(size, 2 * size))
    model.lm_head.weight.zero_()
    ids = [*tokenizer.convert_tokens_to_ids(script.split()), tokenizer.eos_token_id]
    model.lm_head.weight[ids[1:], ids[:-1]] = 1
    model.save_pretrained(folder), tokenizer.save_pretrained(folder)
    return folder


def test_a_model_that_thinks_whatever_its_template_says(tmp_path):
    path = scripted(tmp_path, "sky <think> green car </think> red door")
    ours = PromptedClassifier.load(path, "{text}", {"r": "red", "g": "green"})
    assert ours.logits(["a car"]).exp()[0].tolist() == pytest.approx([1, 0], abs=0.05)
    assert Summariser.load(path, decoding=Decoding(max_new_tokens=3)).summarise(["a"]) == [
        "red door"
    ]


def test_thinking_is_no_part_of_a_summary(tmp_path, monkeypatch):
    monkeypatch.setattr("evaluators.models.summariser.stop_thinking", lambda *_: None)
    summariser = Summariser.load(scripted(tmp_path, "sky <think> green car </think> red door"))
    assert summariser.summarise(["a"]) == ["red door"]
    with pytest.raises(ModelError, match="cut off"):
        summariser.with_decoding(Decoding(max_new_tokens=3)).summarise(["a"])


def test_a_slow_tokenizer(tmp_path):
    config = transformers.T5Config(
        vocab_size=384,
        d_model=8,
        d_kv=4,
        d_ff=8,
        num_layers=1,
        num_heads=2,
        decoder_start_token_id=0,
    )
    transformers.T5ForConditionalGeneration(config).save_pretrained(tmp_path)
    (tokenizer := transformers.ByT5Tokenizer()).save_pretrained(tmp_path)
    ours = PromptedClassifier.load(tmp_path, "{text}?", ANSWERS, max_length=7)
    assert tokenizer.decode(ours.tokens_read("a red café")) == "a red c"
    assert ours.logits(TEXTS).shape == (3, 2)
    prompter = Summariser.load(tmp_path, max_length=7, instruction="{text}").prompter
    assert tokenizer.decode(prompter.prompt("很好很好").ids) == "很好</s>"
    assert prompter.target("ab. c", 9).offsets == [0, 1, 2, 3, 4, None]


def test_a_tokenizer_is_read_as_it_was_saved(tmp_path):
    """transformers 5 would give any model of this type a tokenizer of Qwen's own kind."""
    transformers.Qwen2Config().save_pretrained(tmp_path)
    tokenizer_of().save_pretrained(tmp_path)
    assert load_tokenizer(tmp_path).encode(TEXTS[1]) == tokenizer_of().encode(TEXTS[1])
