"""Synthetic slides, for the demo and the tests."""
