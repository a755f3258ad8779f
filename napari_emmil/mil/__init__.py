"""The mathematics of multiple-instance learning, on arrays. Nothing here knows a slide file."""
