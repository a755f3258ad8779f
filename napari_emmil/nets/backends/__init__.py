"""Ways to run a frozen network."""
