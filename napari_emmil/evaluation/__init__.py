"""Testing a model on patients whom it has not seen: by cross-validation, or as a frozen run."""
