"""Finding and loading pretrained encoders."""
