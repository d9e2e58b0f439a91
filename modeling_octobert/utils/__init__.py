"""Small helpers for the layers above the model."""
