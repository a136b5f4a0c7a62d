"""What the manual and its reference show keeps working. All other names may change."""

import re
from importlib import import_module
from pkgutil import resolve_name

import pytest
from typer.main import get_command

from orchestrator.cli import app
from tests.helpers import ROOT

# Add to this at each release.
RELEASED = {
    "orchestrator": "InputError StorageError attack doctor export fetch plan prune rebuild run "
    "status bundle verify sample ratings",
    "orchestrator.report.results:Results": "to_pandas rows trial_rows summary checks passed ok",
    "trainers": "METHODS Batch ClassificationTask Classifier Decoding Diverged Example Lora Method "
    "Output Posterior StepContext SummarisationTask Summariser Task Team Tool TrainingError "
    "TrainingResult TrainingSettings train",
    "trainers.methods": "ASCC DSRM PGD R3F S2R2 SMART TAVAT AdversarialTraining Augment CertED "
    "FineTune FloodingX FreeLB FreeLBPlusPlus InfoBERT LabelSmoothing "
    "NoTraining Numbers RanMASK Setup",
    "trainers.methods.ascent": "token_noise",
    "trainers.testing": "MethodContract",
    "evaluators": "ATTACKS BOUNDS DEFENCES PERTURBATIONS Attack Attacker Certificate Classifier "
    "Defence Document Endpoint EndpointClassifier EndpointSummariser Evaluation Example Metric "
    "Perturbation Perturber PromptedClassifier Recipe Record Resources S2R2Score Summariser Victim "
    "classify summarise synonym_lookup",
    "evaluators.attacks": "A2T BAE PWWS BERTAttack Charmer DeepWordBug HardLabel Outcome "
    "ResourceError TextAttackRecipe TextBugger TextFooler",
    "evaluators.attacks.base": "EditAttack KeepPolarity MaxEdits QueriesPerWord Screening "
    "SearchName",
    "evaluators.attacks.edits": "Edit apply_edits parts_of",
    "evaluators.attacks.parts.toolkit:Toolkit": "homoglyph_swap is_word mask_filler masked_lm_swap "
    "masked_swap part_of_speech polarity similarity stopwords synonym_swap tagger "
    "word_vector_constraints wordnet_swap",
    "evaluators.protocols": "DifferentiableClassifier",
    "evaluators.testing": "AttackContract DefenceContract EvaluationContract PerturbationContract",
    "search_spaces": "DEFAULT_SPACES NoResult Range Result SweepError Trial Tuning declared_space "
    "default_space expand_sweeps learning_rates nested_model split_ranges tune with_value",
}
PAGES = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md"), *(ROOT / "examples").glob("*.py")]
MANUAL = "\n".join(page.read_text() for page in PAGES)
OURS = "(?:orchestrator|trainers|evaluators|search_spaces)"


@pytest.mark.parametrize("owner", RELEASED)
def test_no_released_name_is_lost(owner):
    found = resolve_name(owner)
    known = {*dir(found), *getattr(found, "__all__", ()), *getattr(found, "__annotations__", ())}
    assert set(RELEASED[owner].split()) - known == set()


def test_every_python_name_in_the_manual_exists():
    imports = re.findall(rf"^from ({OURS}[\w.]*) import (.*)$", MANUAL, re.MULTILINE)
    dotted = re.findall(rf"`({OURS}(?:\.\w+)+)[`(]", MANUAL)
    assert min(len(imports), len(dotted)) > 10
    for module, names in imports:
        assert [n for n in names.split(", ") if not hasattr(import_module(module), n)] == []
    for name in dotted:
        resolve_name(name)


def test_every_command_and_option_in_the_manual_exists():
    commands = get_command(app).commands
    shown = re.findall(r"(?:`|^|/)orchestrator ([a-z]+)([^`\n]*)", MANUAL, re.MULTILINE)
    assert len(shown) > 20
    for name, rest in shown:
        known = {o for option in commands[name].params for o in option.opts + option.secondary_opts}
        assert set(re.findall(r" (--[a-z-]+)", rest)) <= known, name
