"""MLflow: a view of the results, written by the driver alone and only after they are on disk."""
