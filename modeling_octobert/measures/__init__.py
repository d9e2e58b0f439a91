"""What researchers read off a model: the surprisal of words, and embeddings."""
