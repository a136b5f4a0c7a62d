class TrainingError(RuntimeError):
    """Training cannot go on, for a reason that the message gives in the user's terms."""


class Diverged(TrainingError):
    """The loss or its gradient is no longer finite: a result of the settings, not an accident."""
