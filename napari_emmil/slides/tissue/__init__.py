"""Telling tissue from glass, pen, blood and blur."""
