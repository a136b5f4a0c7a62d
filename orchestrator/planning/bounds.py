"""The bounds of a trained cell."""

from collections.abc import Iterator

from evaluators.bounds.certificate import MIN_ROWS
from orchestrator.common.errors import InputError
from orchestrator.common.keys import changed_settings
from orchestrator.evaluations.base import Sampled, SplitRef
from orchestrator.evaluations.bounds import BoundEvaluation, Draws, PaperScore, Pilot
from orchestrator.evaluations.perturbed import Consistency, PerturbedTexts
from orchestrator.grid.components import Component
from orchestrator.grid.entries import Entry
from orchestrator.planning.evaluations import EvaluationPlanner

DRAWS = {"classes": 10_000, "summaries": 1_000}


def paper_scores(testbed: EvaluationPlanner, has_lora: bool) -> Iterator[Sampled]:
    for entry in testbed.scoring.bounds:
        if entry.name != "s2r2":
            continue
        perturbed = tuple(e for e in testbed.perturbed if isinstance(e, Consistency))
        if not (perturbed and has_lora):
            raise InputError(
                "the s2r2 bound is made of LoRA's norms and of how summaries hold up under "
                "perturbation. It needs a dataset of summaries, training.lora and "
                "evaluation.perturbations; `certificate` needs none of them."
            )
        settings = changed_settings(entry.value.instance)
        score = PaperScore(entry.display, settings, testbed.part, entry.value, perturbed)
        yield Sampled(score, testbed.sample)


def certificates(
    testbed: EvaluationPlanner, prior_fraction: float | None, trials: int
) -> Iterator[Sampled]:
    for entry in testbed.scoring.bounds:
        if entry.name != "certificate":
            continue
        if name := entry.value.instance.perturbation:
            for perturbation in testbed.scoring.corruptions[name]:
                texts = testbed.texts(perturbation)
                yield _certificate(testbed, entry, texts, prior_fraction, trials)
        else:
            yield _certificate(testbed, entry, None, prior_fraction, trials)


def _certificate(
    testbed: EvaluationPlanner,
    entry: Entry[Component],
    texts: PerturbedTexts | None,
    prior_fraction: float | None,
    trials: int,
) -> Sampled:
    train = SplitRef.of(testbed.part.dataset, testbed.dataset, "train")
    n = len(train.rows) - round((prior_fraction or 0) * len(train.rows))
    if n < MIN_ROWS:
        raise InputError(
            f"a certificate needs {MIN_ROWS} training rows that its prior has not seen, and there "
            f"are {n}. Lower training.prior_fraction, or use more data."
        )
    certificate = entry.value.instance
    draws = certificate.draws or DRAWS["summaries" if testbed.summarises else "classes"]
    settings = changed_settings(certificate)
    if texts:
        settings |= {f"{texts.name}.{name}": value for name, value in texts.settings.items()}
    decoding = testbed.scoring.settings.decoding if testbed.summarises else None
    named = (entry.display, settings, train)
    pilot = Pilot(*named, entry.value, draws, prior_fraction, texts, decoding)
    test = Sampled(testbed.outputs_on(texts) if texts else testbed.clean, testbed.whole)
    return Sampled(
        BoundEvaluation(*named, Draws(*named, pilot), n, test, trials), list(map(str, range(draws)))
    )
