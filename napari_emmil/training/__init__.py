"""From a cohort to a run."""
