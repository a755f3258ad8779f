"""The Review tab: the gallery, marks, the record, and why the model answers as it does."""
