"""What the viewer calls its maps and its magnifications."""

PROBABILITY = "Probability"
LIKELIEST = "Most likely class"
SMOOTHED = "Smoothed discriminativeness"
REGION = "Discriminative region"
NOVELTY = "Unfamiliar tissue"
QUALITY = "Left out"
REPLAY = "Training round"

UM_AT_1X = 10.0
"""µm per pixel at 1X, by the convention that 20X is 0.5 µm/px."""


def power_name(mpp: float) -> str:
    return f"{UM_AT_1X / mpp:.2g}X" if mpp > 0.1 else f"{UM_AT_1X / mpp:.0f}X"
