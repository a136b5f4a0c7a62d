"""Train a model with one method, save it and predict with it. Needs neither Ray nor a grid."""

from trainers.errors import TrainingError
from trainers.examples import Example
from trainers.loop import TrainingResult, train
from trainers.methods import METHODS, Method
from trainers.methods.context import StepContext
from trainers.settings import Decoding, Lora, TrainingSettings
from trainers.tasks.base import Batch, Output, Task
from trainers.tasks.classification import ClassificationTask
from trainers.tasks.classifier import Classifier
from trainers.tasks.summarisation import SummarisationTask
from trainers.tasks.summariser import Summariser

__all__ = [
    "METHODS",
    "Batch",
    "ClassificationTask",
    "Classifier",
    "Decoding",
    "Example",
    "Lora",
    "Method",
    "Output",
    "StepContext",
    "SummarisationTask",
    "Summariser",
    "Task",
    "TrainingError",
    "TrainingResult",
    "TrainingSettings",
    "train",
]
