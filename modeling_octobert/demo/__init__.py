"""The page of `octobert demo`."""
