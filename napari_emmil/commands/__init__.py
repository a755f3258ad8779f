"""Commands that are neither training, prediction nor evaluation."""
