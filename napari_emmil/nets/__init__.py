"""Networks, encoders, augmentation, device and precision: the only code that knows torch."""
