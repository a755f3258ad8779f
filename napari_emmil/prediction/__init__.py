"""A run's answers, for one slide or for a batch."""
