"""The `emmil` command: argument parsing and progress bars only."""
