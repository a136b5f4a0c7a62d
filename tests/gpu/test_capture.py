"""Steps that do not wait, and their replay as graphs: on a real GPU too, where there is one."""

import random

import pytest
import torch

from tests.gpu.pretend import pretend_gpu
from tests.gpu.test_devices import card, gpu  # noqa: F401
from trainers import ClassificationTask, Diverged, TrainingSettings, methods, train
from trainers.capture import count_syncs
from trainers.tasks import packed, summarisation
from trainers.testing import devices, gradients_of, toy_examples, toy_model, toy_stepper
from trainers.testing.toys import LABELS

# ruff: noqa: F811
CAPTURABLE = [method for method in devices.TRIED if method.capturable]


def trained(method, folder, on_snapshot=lambda: None, **more):
    chosen = {"batch_size": 4, "learning_rate": 0.01, "packing": True, "epochs": 2} | more
    settings, rows = TrainingSettings(**chosen), toy_examples(80)
    task = ClassificationTask.load(toy_model("bert"), LABELS, settings, device="cuda")
    result = train(task, method, settings, rows, rows[:8], folder, on_snapshot=on_snapshot)
    return result, torch.cat([p.detach().flatten() for p in task.model.parameters()]).cpu()


@pytest.mark.parametrize("method", CAPTURABLE, ids=lambda method: method.name)
def test_replayed_steps_give_the_weights_of_plain_ones(gpu, method):
    assert "replays within" in devices.check_capture(method, precision="bf16")


def test_kept_masks_are_shared_between_passes_and_fresh_in_each_step(card):
    class Twice(methods.FineTune):
        capturable = True

        def step(self, batches, context):
            first, second = (
                context.task.forward(batches[0]).losses for _ in context.same_dropout(2)
            )
            third = context.task.forward(batches[0]).losses
            context.backward(0 * first)
            return {"first": first.sum(), "second": second.sum(), "third": third.sum()}

    stepper = toy_stepper(Twice(), device="cuda", packing=True, capture=True, weight_decay=0)
    steps = [stepper.step(stepper.rows[:8]) for _ in range(4)]
    assert all(step["first"] == step["second"] != step["third"] for step in steps)
    assert (len({step["first"] for step in steps}), stepper.captured.replays) == (4, 3)


def _baked_number(batch, context):
    return 1 + 10 * context.progress


def _stale_buffer(batch, context):
    # Made by the host from this batch's texts, and so unknown to the graph.
    return 1 + torch.full((), sum(len(e.text) for e in batch.examples) % 7, device="cuda")


def _branch_on_data(batch, context):
    return 2 if batch.labels.sum() > 8 else 1


@pytest.mark.parametrize(
    ("factor", "reason"),
    [(_baked_number, "differed"), (_stale_buffer, "differed"), (_branch_on_data, "waits")],
)
def test_a_step_that_cannot_be_replayed_is_caught_and_taken_plainly(card, factor, reason):
    class Faulty(methods.FineTune):
        capturable = True

        def step(self, batches, context):
            context.backward(factor(batches[0], context) * context.task.forward(batches[0]).losses)

    found = []
    for capture in (True, False):
        stepper = toy_stepper(Faulty(), device="cuda", packing=True, capture=capture)
        found.append([stepper.step(stepper.rows[n : n + 8])["loss"] for n in range(4)])
        assert [reason in warning for warning in stepper.context.warnings] == [True] * capture
    assert found[0] == pytest.approx(found[1], rel=1e-4)


def test_an_input_that_is_not_copied_into_the_graph_is_caught(card, monkeypatch):
    listed = ClassificationTask.tensors_of
    monkeypatch.setattr(ClassificationTask, "tensors_of", lambda *given: listed(*given)[:-3])
    with pytest.raises(devices.DeviceFault, match="differed"):
        devices.check_capture(methods.FineTune())


def test_a_plug_in_is_not_captured_unless_it_says_so(card, tmp_path):
    class Mine(methods.FineTune):
        pass

    result, _ = trained(Mine(), tmp_path, capture=True, epochs=1)
    assert ["not declared `capturable`" in warning for warning in result.warnings] == [True]


@pytest.mark.parametrize("capture", [False, True])
@pytest.mark.parametrize(
    "method", [methods.FreeLB(steps=2), methods.DSRM()], ids=["freelb", "dsrm"]
)
def test_a_resumed_run_has_the_same_weights(gpu, method, capture, tmp_path):
    snapshots = []

    def stop_late():
        snapshots.append(1)
        if len(snapshots) == 7:
            raise KeyboardInterrupt

    options = {"capture": capture, "checkpoint_seconds": 0}
    whole, weights = trained(method, tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        trained(method, tmp_path / "cut", stop_late, **options)
    resumed, again = trained(method, tmp_path / "cut", **options)
    assert torch.equal(weights, again)
    assert (resumed.steps, resumed.metrics, resumed.warnings) == (whole.steps, whole.metrics, [])


def test_the_loop_reads_once_in_many_steps_and_still_names_the_step_that_diverged(card, tmp_path):
    waits = [
        count_syncs(
            lambda size=size: trained(
                methods.FreeLB(steps=2), tmp_path / str(size), epochs=1, batch_size=size
            )
        )
        for size in (4, 1)
    ]
    assert waits[1] - waits[0] < 60 / 4  # for 60 more steps

    class Exploding(methods.FineTune):
        def step(self, batches, context):
            factor = torch.inf if context.progress == 10 / 40 else 1
            context.backward(factor * context.task.forward(batches[0]).losses)

    with pytest.raises(Diverged, match="loss is inf at step 11 of 40"):
        trained(Exploding(), tmp_path / "exploding")


def test_dsrm_on_a_gpu_leaves_a_batch_above_its_level_unweighted(card):
    found = []
    for method in (methods.DSRM(epsilon=0.01), methods.FineTune()):
        stepper = toy_stepper(method, device="cuda")
        with stepper.task.without_dropout():
            found.append((gradients_of(stepper).cpu(), stepper.step(stepper.rows[:8])))
    torch.testing.assert_close(found[0][0], found[1][0])
    assert (found[0][1]["reweighted"], "weighted_loss" in found[0][1]) == (0, False)


def test_batches_come_in_few_shapes():
    draw, counts = random.Random(0), set()
    for _ in range(300):
        lengths = [min(int(draw.lognormvariate(3, 0.5)) + 3, 128) for _ in range(32)]
        rows = packed.fixed_rows(lengths, 128)
        assert sorted(text for row in rows for text in row) == list(range(32))
        assert max(sum(lengths[text] for text in row) for row in rows) <= 128
        counts.add(len(rows))
    assert len(counts) <= 5


@pytest.mark.parametrize("architecture", ["t5", "llama"])
def test_a_summariser_on_a_gpu_passes_over_rows_of_like_length(architecture, monkeypatch):
    monkeypatch.setattr(summarisation, "GPU_PASS_COST", 0)
    found = []
    with pretend_gpu() as pretended:
        for packing in (True, False):
            options = {"task": "summarisation", "device": "cuda", "packing": packing}
            stepper, widths = toy_stepper(methods.FineTune(), architecture, **options), []
            stepper.task.model.get_output_embeddings().register_forward_hook(
                lambda _, __, logits, widths=widths: widths.append(logits.shape[1])
            )
            pretended.waits.clear()
            with stepper.task.without_dropout():
                found.append((gradients_of(stepper).cpu(), widths))
            assert not [place for place in pretended.waits if place.startswith("trainers.tasks")]
    torch.testing.assert_close(found[0][0], found[1][0], rtol=1e-3, atol=1e-5)
    targets = sum(label >= 0 for row in stepper.rows[:8] for label in row["labels"])
    assert (len(found[0][1]) > 1, sum(found[0][1]), found[1][1]) == (True, targets, [targets])


def test_a_kernel_that_cannot_repeat_itself_is_allowed_with_a_note(card):
    class Scattering(methods.FineTune):
        def step(self, batches, context):
            torch.zeros(2, device="cuda").put_(
                batches[0].labels[:1] * 0, torch.ones(1, device="cuda")
            )
            return super().step(batches, context)

    stepper = toy_stepper(Scattering(), device="cuda")
    assert stepper.step(stepper.rows[:8])["loss"] > 0
    assert "other weights on this GPU: put_" in stepper.context.warnings[0]
    assert not torch.are_deterministic_algorithms_enabled()
