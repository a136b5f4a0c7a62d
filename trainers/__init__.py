"""Train a model with one method, save it and predict with it. Needs neither Ray nor a grid."""

from evaluators.models.classifier import Classifier
from evaluators.models.summariser import Decoding, Summariser
from trainers.errors import Diverged, TrainingError
from trainers.examples import Example
from trainers.loop import TrainingResult, train
from trainers.methods import METHODS, Method
from trainers.methods.context import StepContext
from trainers.posterior import Posterior
from trainers.settings import Lora, TrainingSettings
from trainers.tasks.base import Batch, Output, Task
from trainers.tasks.classification import ClassificationTask
from trainers.tasks.summarisation import SummarisationTask
from trainers.team import Team
from trainers.tools import Tool

__all__ = [
    "METHODS",
    "Batch",
    "ClassificationTask",
    "Classifier",
    "Decoding",
    "Diverged",
    "Example",
    "Lora",
    "Method",
    "Output",
    "Posterior",
    "StepContext",
    "SummarisationTask",
    "Summariser",
    "Task",
    "Team",
    "Tool",
    "TrainingError",
    "TrainingResult",
    "TrainingSettings",
    "train",
]
