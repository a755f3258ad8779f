"""The list of slides and their answers."""
