"""Train on whole-slide images from slide labels, and see why the model answers as it does."""
