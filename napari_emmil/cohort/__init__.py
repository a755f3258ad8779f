"""From label tables to validated slides, patients and splits."""
