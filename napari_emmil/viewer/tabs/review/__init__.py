"""The Review tab: the gallery, corrections, the record, and why the model answers as it does."""
