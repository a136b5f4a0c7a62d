"""Two real processes against one, on the same batches."""

import pytest
import torch
from torch import distributed, multiprocessing

from trainers import Team, methods
from trainers.team import ALONE
from trainers.testing import toy_stepper
from trainers.testing.toys import toy_model

CASES = {
    "finetune": (methods.FineTune(), {}),
    "pgd": (methods.PGD(steps=2), {}),
    "freelb": (methods.FreeLB(steps=2), {"gradient_accumulation": 3}),
    "freelb++": (methods.FreeLBPlusPlus(steps=3), {}),
    "tavat": (methods.TAVAT(), {}),
    "infobert without its estimates": (methods.InfoBERT(bottleneck_weight=0, anchor_weight=0), {}),
    "flooding_x": (methods.FloodingX(level=1.15), {}),
    "flooding_x auto": (methods.FloodingX(level="auto", accordance_batches=2), {}),
    "dsrm": (methods.DSRM(epsilon=3.0), {}),
    "dsrm accumulated": (methods.DSRM(epsilon=3.0), {"gradient_accumulation": 2}),
    "dsrm algorithm1": (methods.DSRM(rule="algorithm1", eta=100), {}),
    "dsrm eq8": (methods.DSRM(rule="eq8"), {}),
    "r3f": (methods.R3F(sigma=0.05), {}),
    "smart": (methods.SMART(), {}),
    "s2r2": (methods.S2R2(eta=1), {"architecture": "bart", "task": "summarisation", "lora": {}}),
    "augment": (methods.Augment(edits="both", rate=0.8, consistency=1), {"pairs": True}),
    "adversarial_training": (methods.AdversarialTraining(clean_epochs=0), {"architecture": "gpt2"}),
    "ascc": (methods.ASCC(steps=2), {"gradient_accumulation": 2}),
    "ranmask": (methods.METHODS["ranmask"](), {}),
    "cert_ed": (methods.METHODS["cert_ed"](rate=0.5), {"pairs": True}),
    "label_smoothing": (methods.LabelSmoothing(), {}),
    "infobert": (methods.InfoBERT(), {}),
}


def gradients_and_weights(name, team):
    """Of a whole batch, an odd one and one too small to share, with an epoch's end between."""
    method, options = CASES[name]
    stepper = toy_stepper(method, exact=True, team=team, **options)
    found = []
    for rows in (stepper.rows[:8], stepper.rows[8:15], stepper.rows[15:16], stepper.rows[16:24]):
        found.append(torch.tensor([stepper.step(rows)["loss"]]))
        found += [p.grad.flatten() for p in stepper.parameters if p.grad is not None]
        if len(rows) == 7:
            stepper.end_epoch()
    return torch.cat(found), torch.cat([p.detach().flatten() for p in stepper.parameters])


def work(rank, folder):
    torch.set_num_threads(1)
    # Once in a group, transformers 5 saves a model on the first worker alone.
    for _, options in CASES.values():
        toy_model(options.get("architecture", "bert"), options.get("task", "classification"))
    distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    found = {name: gradients_and_weights(name, Team.of_process_group()) for name in CASES}
    torch.save(found, folder / f"{rank}.pt")
    distributed.destroy_process_group()


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        multiprocessing.spawn(work, (folder,), nprocs=2)
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


def test_every_method_that_trains_is_covered():
    assert {method.name for method, _ in CASES.values()} == methods.METHODS.keys() - {"none"}


@pytest.mark.parametrize("name", [name for name in CASES if name != "infobert"])
@pytest.mark.slow
def test_two_workers_give_the_update_of_one(workers, name):
    alone, _ = gradients_and_weights(name, ALONE)
    torch.testing.assert_close(workers[0][name][0], alone, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_the_workers_weights_stay_equal(workers, name):
    assert torch.equal(workers[0][name][1], workers[1][name][1])


@pytest.mark.slow
def test_infobert_differs_as_its_docstring_says(workers):
    alone, _ = gradients_and_weights("infobert", ALONE)
    assert 0 < (workers[0]["infobert"][0] - alone).norm() < 0.5 * alone.norm()
    assert "workers" in methods.InfoBERT.__doc__
