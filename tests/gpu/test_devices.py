"""On a real GPU where there is one, and always on the pretend one."""

import subprocess
import sys

import pytest
import torch

from evaluators import Attacker, Example, Victim
from evaluators.attacks import DeepWordBug
from evaluators.models.summariser import without_repeats
from tests.gpu.pretend import pretend_gpu
from tests.helpers import ROOT
from tests.orchestrator.computing import copy_of_trained_toy
from trainers import Classifier, methods
from trainers.dropout import DropoutReplay
from trainers.methods import meta_gradient
from trainers.tasks import classification
from trainers.testing import devices, gradients_of, toy_examples, toy_stepper

MAX_SYNCS = 20


@pytest.fixture(params=["pretend", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    if request.param == "real":
        yield
    else:
        with pretend_gpu():
            yield


@pytest.fixture
def card():
    with pretend_gpu() as pretended:
        yield pretended


@pytest.mark.parametrize("method", devices.TRIED, ids=lambda method: method.name)
def test_a_method_gives_the_cpus_gradient_with_few_syncs(gpu, method):
    assert devices.check_method(method) <= devices.TOLERANCE
    # These choose texts by the model's answers. transformers itself waits in a summariser's pass.
    most = MAX_SYNCS if method.name in ("augment", "adversarial_training", "s2r2") else 0
    assert devices.syncs_per_step(method) <= most


def test_dsrm_steps_parameters_in_groups_as_it_would_one_by_one(gpu, monkeypatch):
    def third_step(entries):
        monkeypatch.setattr(meta_gradient, "GPU_GROUP", entries)
        method = methods.DSRM(epsilon=3.0)
        stepper = toy_stepper(method, device="cuda", precision="fp32", weight_decay=0.5)
        with stepper.task.without_dropout():
            for start in (0, 8):  # so that AdamW has moments
                stepper.step(stepper.rows[start : start + 8])
            sizes.clear()
            return gradients_of(stepper).cpu(), len(sizes)

    sizes, step = [], meta_gradient.virtual_step
    monkeypatch.setattr(
        meta_gradient,
        "virtual_step",
        lambda s, g, rate: sizes.append(g.numel()) or step(s, g, rate),
    )
    (alone, many), (some, fewer), (whole, fewest) = map(third_step, (0, 3000, 2**24))
    assert many > fewer > fewest == 2  # with weight decay, and without
    for grouped in (some, whole):
        assert (grouped - alone).norm() <= devices.TOLERANCE * alone.norm()


def test_every_method_is_tried():
    assert {method.name for method in devices.TRIED} == set(methods.METHODS) - {"none"}


def test_dropout_resuming_and_generation(gpu):
    devices.check_dropout_and_resuming()
    devices.check_generation()
    summariser = devices.toy_summariser("t5", "cuda", max_new_tokens=12, min_new_tokens=12)
    assert devices.count_syncs(lambda: summariser.summarise(["a red door"] * 16)) < 12 * MAX_SYNCS


def test_packed_training_gives_the_cpus_gradient(gpu):
    found = []
    for device in ("cpu", "cuda"):
        stepper = toy_stepper(methods.FineTune(), device=device, packing=True)
        with stepper.task.without_dropout():
            found.append(gradients_of(stepper).cpu())
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("pairs", [False, True])
def test_a_victim_has_the_cpus_logits_with_one_attention_call_a_layer(
    gpu, pairs, tmp_path, monkeypatch
):
    folder, texts = copy_of_trained_toy(tmp_path), [e.text for e in toy_examples(30, pairs)]
    expected = Classifier.load(folder).logits(texts)
    victim, calls = Victim(Classifier.load(folder, device="cuda")), []
    attend = torch.nn.functional.scaled_dot_product_attention
    monkeypatch.setattr(
        torch.nn.functional,
        "scaled_dot_product_attention",
        lambda *arguments: calls.append(1) or attend(*arguments),
    )
    torch.testing.assert_close(victim.logits(texts), expected, rtol=1e-4, atol=1e-4)
    assert (victim.is_packed, len(calls)) == (True, 2)


def test_an_attack_has_the_cpus_outcomes(card, tmp_path):
    folder = copy_of_trained_toy(tmp_path)
    examples = [Example(str(n), e.text, e.label) for n, e in enumerate(toy_examples(6))]
    on_cpu, on_gpu = (
        Attacker(device=d).attack(Classifier.load(folder, device=d), DeepWordBug(), examples)
        for d in ("cpu", "cuda")
    )
    assert [r["outcome"] for r in on_gpu] == [r["outcome"] for r in on_cpu]
    assert "succeeded" in {record["outcome"] for record in on_gpu}


def test_frozen_weights_take_half_the_memory_and_give_the_same_gradient(card, monkeypatch):
    def stepped():
        before = card.used
        options = {"device": "cuda", "precision": "bf16", "lora": {"rank": 1}}
        stepper = toy_stepper(methods.FineTune(), "llama", **options)
        held = card.used - before
        return gradients_of(stepper).cpu(), held

    gradient, held = stepped()
    monkeypatch.setattr(classification, "store_frozen_in_bf16", lambda _: None)
    in_float32, held_in_float32 = stepped()
    assert torch.equal(gradient, in_float32)
    assert held < 0.7 * held_in_float32


def test_a_causal_summariser_keeps_its_cache_in_bf16(card):
    summariser, seen = devices.toy_summariser("llama", "cuda", bf16=True), set()
    summariser.model.register_forward_hook(
        lambda _, __, output: seen.add(output.past_key_values.layers[0].keys.dtype)
    )
    summariser.summarise(["a red door"])
    assert seen == {torch.bfloat16}


@pytest.mark.parametrize("size", [1, 2, 3])
def test_repeats_are_forbidden_as_transformers_forbids_them(size):
    from transformers import NoRepeatNGramLogitsProcessor

    generator = torch.Generator().manual_seed(size)
    for length in range(1, 12):
        tokens, scores = torch.randint(3, (8, length), generator=generator), torch.zeros(8, 4)
        expected = NoRepeatNGramLogitsProcessor(size)(tokens, scores)
        assert torch.equal(without_repeats(tokens, scores, size), expected)


PLANTED = {
    "noise on the host": (lambda losses, c: losses + torch.rand(len(losses)), "same device"),
    "numpy": (lambda losses, c: losses * losses.detach().numpy().mean(), "convert cuda"),
    "a host tensor indexed from the device": (
        lambda losses, c: losses + torch.ones(9)[losses.argsort()].sum(),
        "indices",
    ),
    "another result there": (lambda losses, c: losses * (2 if losses.is_cuda else 1), "differs"),
}


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_found(card, bug):
    alter, message = PLANTED[bug]

    class Faulty(methods.FineTune):
        def step(self, batches, context):
            for batch in batches:
                context.backward(alter(context.task.forward(batch).losses, context))

    stepper = toy_stepper(Faulty())
    stepper.step(stepper.rows[:8])  # the CPU alone does not show it
    with pytest.raises(Exception, match=message):
        devices.check_method(Faulty())


def test_drawing_on_the_device_from_the_hosts_generator_is_found(card):
    with pytest.raises(RuntimeError, match="generator"):
        torch.rand(1, device="cuda", generator=torch.Generator())


def test_replaying_the_hosts_dropout_is_found(card, monkeypatch):
    monkeypatch.setattr(DropoutReplay, "rewind", lambda self: None)
    with pytest.raises(devices.DeviceFault, match="dropout"):
        devices.check_dropout_and_resuming()


def test_reading_every_example_is_counted(card):
    class Curious(methods.FineTune):
        def step(self, batches, context):
            for label in batches[0].labels:
                label.item()
            return super().step(batches, context)

    assert devices.syncs_per_step(Curious()) == devices.syncs_per_step(methods.FineTune()) + 8


WITH_FOUR_LIBRARIES = """
import os, sys
os.environ["ACCELERATE_TORCH_DEVICE"] = "cuda"  # accelerate does not see the pretend one
sys.modules.update(dict.fromkeys(sys.argv[1:]))
sys.argv[1:] = ["--steps", "2"]
from tests.gpu.pretend import pretend_gpu
with pretend_gpu():
    from benchmarks.gpu_check import main
    main(hidden_size=12, intermediate_size=16, num_hidden_layers=1, vocab_size=30)
"""


@pytest.mark.slow
def test_the_gpu_check_runs_through_without_the_other_libraries():
    absent = ["ray", "textattack", "mlflow", "pytest", "greenlet", "cachetools", "rapidfuzz", "ot"]
    program = [sys.executable, "-c", WITH_FOUR_LIBRARIES, *absent, "py3langid"]
    done = subprocess.run(program, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(
        part in done.stdout
        for part in ("of Trainer's step", "texts a second", "ok      a captured step of dsrm")
    )
