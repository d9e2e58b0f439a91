"""What makes a word easy, and when it is learned: `octobert analyze` and `octobert curves`. See docs/analysis.md."""
