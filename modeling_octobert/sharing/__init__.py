"""Writes a model, the metric or a prepared dataset as the folder of a Hub repository, and uploads it."""
