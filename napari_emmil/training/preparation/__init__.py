"""What is settled before a training reads any slide."""
