"""The Prediction tab."""
