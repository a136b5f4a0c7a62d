"""Loading models, prompting them and predicting with them. `trainers` builds on it too."""
