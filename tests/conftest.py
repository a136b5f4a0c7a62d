import os

import pytest
import torch
from hypothesis import settings

from tests.helpers import TINY_BERT, movie_reviews

pytest_plugins = ["tests.speed"]
for variable in (
    "MLFLOW_TRACKING_URI",
    "MLFLOW_EXPERIMENT_NAME",
    "ORCHESTRATOR_DATA_DIR",
    "RAY_ADDRESS",
):
    os.environ.pop(variable, None)
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "TOKENIZERS_PARALLELISM": "false"}
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def sentiment_model(tmp_path_factory):
    """The two-layer BERT after a few seconds on real reviews."""
    from trainers import ClassificationTask, Example, TrainingSettings, train
    from trainers.methods import FineTune

    labels = ("negative", "positive")
    examples = [Example(row.text, labels.index(row.label)) for row in movie_reviews("train", 3000)]
    training = TrainingSettings(epochs=1, learning_rate=5e-4, batch_size=32, max_length=48)
    task = ClassificationTask.load(TINY_BERT, labels, training)
    folder = tmp_path_factory.mktemp("sentiment")
    return train(task, FineTune(), training, examples, examples[:50], folder).checkpoints[0]
