"""The tables, plots and page of an evaluation."""
