"""What a model is trained to do. A task hides the model's class from the methods."""
