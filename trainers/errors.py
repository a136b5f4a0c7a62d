from evaluators.models.loading import ModelError

TrainingError = ModelError
"""A model cannot be loaded or trained. The message gives the reason in the user's terms."""


class Diverged(TrainingError):
    """The loss or its gradient is no longer finite: a result of the settings, not an accident."""
