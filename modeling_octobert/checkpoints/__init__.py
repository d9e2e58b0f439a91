"""Loads, converts and publishes checkpoints, and publishes the metric and the data that go with them."""
