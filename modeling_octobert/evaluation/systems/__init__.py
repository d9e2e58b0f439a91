"""The systems of the paper's table, and its controls."""
