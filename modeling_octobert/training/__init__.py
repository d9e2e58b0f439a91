"""Makes checkpoints: by pre-training, or from the authors' files."""
