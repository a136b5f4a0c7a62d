import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from trainers import TrainingSettings, methods, settings
from trainers.tasks import packed, summarisation
from trainers.tasks.packed import best_rows
from trainers.testing import gradients_of, toy_stepper
from trainers.testing.devices import TRIED

FOR_CLASSES = [method for method in TRIED if "classification" in method.tasks]


def both_ways(method, architecture, **options):
    found = []
    for packing in (False, True):
        stepper = toy_stepper(method, architecture, exact=True, packing=packing, **options)
        found.append(gradients_of(stepper))
    assert found[0].norm() > 0
    torch.testing.assert_close(*found, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("method", FOR_CLASSES, ids=lambda method: method.name)
def test_every_method_keeps_its_gradient(method):
    both_ways(method, "bert", pairs=True)


@pytest.mark.parametrize("architecture", ["roberta", "distilbert"])
@pytest.mark.parametrize("options", [{}, {"lora": {}, "gradient_checkpointing": True}])
def test_the_rest_of_the_family(architecture, options):
    both_ways(methods.DSRM(epsilon=3.0), architecture, **options)


@pytest.mark.parametrize("architecture", ["t5", "bart", "llama"])
@pytest.mark.parametrize("method", [methods.S2R2(), methods.SMART()], ids=["s2r2", "smart"])
def test_a_summariser_in_groups(architecture, method, monkeypatch):
    monkeypatch.setattr(summarisation, "PASS_COST", 2)
    both_ways(method, architecture, task="summarisation", lora={})


def test_the_layers_see_little_padding_and_the_last_only_first_tokens(monkeypatch):
    stepper, seen = toy_stepper(methods.FineTune(), packing=True), []
    batch, linear = stepper.task.collate(stepper.rows[:32]), torch.nn.functional.linear

    def counted(inputs, weight, bias=None):
        seen.extend([inputs.shape[:-1].numel()] if weight.shape[0] == 32 else [])
        return linear(inputs, weight, bias)

    monkeypatch.setattr(torch.nn.functional, "linear", counted)
    stepper.task.forward(batch)
    assert batch.mask.sum() <= seen[0] < 1.2 * batch.mask.sum() < batch.mask.numel()
    assert 32 <= seen[1] < 2 * 32  # each row of the packing has room for equally many texts


def test_a_hook_of_a_plug_in_still_sees_the_padded_batch():
    task, seen = (stepper := toy_stepper(methods.FineTune(), packing=True)).task, []
    task.model.bert.encoder.layer[1].output.register_forward_hook(
        lambda _, __, output: seen.append(output.shape[:2])
    )
    task.forward(batch := task.collate(stepper.rows[:8]))
    assert seen == [batch.mask.shape]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_passes_can_share_their_dropout(precision):
    stepper = toy_stepper(methods.FineTune(), packing=True, precision=precision)
    task, batch = stepper.task, stepper.task.collate(stepper.rows[:8])
    first, second = (task.forward(batch).losses for _ in stepper.context.same_dropout(2))
    assert torch.equal(first, second)
    assert not torch.equal(first, task.forward(batch).losses)


def test_dropout_has_its_rate_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = packed.dropout(torch.ones(200_001), 0.1)
    assert (dropped == 0).float().mean().item() == pytest.approx(0.1, abs=0.003)
    assert dropped.mean().item() == pytest.approx(1, abs=0.004)


@given(st.lists(st.integers(1, 200), min_size=1, max_size=40))
def test_every_text_is_placed_once(lengths):
    for rows in (best_rows(lengths, 768), summarisation.length_groups(lengths)):
        assert sorted(text for row in rows for text in row) == list(range(len(lengths)))


def test_auto_leaves_small_models_and_plain_cpus_as_they_were(monkeypatch):
    auto, wide = TrainingSettings(), {"model_type": "bert", "hidden_size": 384}
    configs = wide, wide | {"hidden_size": 128}, wide | {"model_type": "gpt2"}
    assert [auto.packs("classification", config) for config in configs] == [True, False, False]
    monkeypatch.setattr(settings, "cpu_has_bf16", lambda: True)
    assert [auto.uses_bf16("cpu", config) for config in configs] == [True, False, True]
    monkeypatch.setattr(settings, "cpu_has_bf16", lambda: False)
    assert not auto.uses_bf16("cpu", wide)
