"""What a reviewer works with: patch lists, annotation files, and what a retraining changed."""
