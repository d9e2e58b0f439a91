"""Fast mapping: our way to learn a word from a few photos, and the paper's."""
