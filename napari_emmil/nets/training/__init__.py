"""Training the paper's CNNs on pixels."""
