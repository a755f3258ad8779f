"""A trained model, the run that stores it, and its results."""
