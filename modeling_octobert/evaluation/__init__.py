"""Runs models over the GOVA tests."""
