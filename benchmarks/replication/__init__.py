"""The paper's experiments on the `naive` recipe."""
