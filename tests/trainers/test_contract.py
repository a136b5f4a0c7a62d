import pytest
import torch

from examples.embedding_noise import EmbeddingNoise
from trainers import METHODS, methods
from trainers.testing import MethodContract, gradients_of, toy_stepper

pytestmark = pytest.mark.slow


class TestFineTune(MethodContract):
    method = methods.FineTune()


class TestPGD(MethodContract):
    method = methods.PGD(steps=2)


class TestFreeLB(MethodContract):
    method = methods.FreeLB(steps=2, epsilon=0.04)


class TestFreeLBPlusPlus(MethodContract):
    method = methods.FreeLBPlusPlus(steps=3)


class TestTAVAT(MethodContract):
    method = methods.TAVAT()


class TestInfoBERT(MethodContract):
    method = methods.InfoBERT(steps=2)
    same_under_accumulation = False


class TestFlooding(MethodContract):
    method = methods.FloodingX(level=5.0)


class TestFloodingAuto(MethodContract):
    method = methods.FloodingX(level="auto", accordance_batches=2)


class TestDSRM(MethodContract):
    method = methods.DSRM(epsilon=3.0)


class TestDSRMEquation8(MethodContract):
    method = methods.DSRM(rule="eq8")


class TestR3F(MethodContract):
    method = methods.R3F(sigma=0.05)


class TestSMART(MethodContract):
    method = methods.SMART(steps=2)


class TestS2R2(MethodContract):
    method = methods.S2R2(steps=2)


class TestAugment(MethodContract):
    method = methods.Augment(edits="both", rate=0.8, worst_of=2, consistency=1.0)


class TestAdversarialTraining(MethodContract):
    method = methods.AdversarialTraining(clean_epochs=0, max_attempts=16)


class TestASCC(MethodContract):
    method = methods.ASCC(steps=2)


class TestRanMASK(MethodContract):
    method = methods.RanMASK()


class TestCertED(MethodContract):
    method = methods.CertED()


class TestLabelSmoothing(MethodContract):
    method = methods.LabelSmoothing()


class TestTheWorkedExample(MethodContract):
    method = EmbeddingNoise()


CHECKED = [contract.method for contract in MethodContract.__subclasses__()]


def test_every_built_in_method_is_under_contract():
    assert set(METHODS) - {method.name for method in CHECKED} == {"none"}


def test_the_contract_catches_a_step_that_mishandles_micro_batches():
    class Careless(methods.FineTune):
        def step(self, batches, context):
            for batch in batches:
                context.task.forward(batch).losses.mean().backward()

    contract = MethodContract()
    contract.method = Careless()
    with pytest.raises(AssertionError):
        contract.test_accumulation_gives_the_whole_batchs_gradient(
            ("classification", "bert", "full")
        )


@pytest.mark.gpu
@pytest.mark.parametrize("method", CHECKED, ids=lambda method: method.name)
def test_steps_on_a_gpu(method):
    options = {"device": "cuda", "precision": "bf16", "gradient_accumulation": 2, "lora": {}}
    for task in method.tasks:
        stepper = toy_stepper(method, "llama", task=task, **options)
        stepper.step(stepper.rows[:8])
        assert torch.isfinite(gradients_of(stepper)).all()
