"""Grounded perplexity, and the other scores of the GOVA task."""

from .grounded_perplexity import GroundedPerplexity

__all__ = ["GroundedPerplexity"]
