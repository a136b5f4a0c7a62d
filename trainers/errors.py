class TrainingError(RuntimeError):
    """Training cannot go on, for a reason that the message gives in the user's terms."""
