"""The maps that the session's state amounts to."""
