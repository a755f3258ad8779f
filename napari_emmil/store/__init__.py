"""Runs, results, reviews and caches: versioned, and written atomically."""
