"""Runs a folder that `octobert export` wrote. Nothing here imports torch or transformers."""
