"""Turns the probability that a photo shows something into one of three verdicts."""

from typing import Literal

Presence = Literal["present", "unsure", "absent"]

ABSENT_BELOW = 0.3
PRESENT_FROM = 0.6


def verdict(present: float | None) -> Presence | None:
    """None where the model cannot tell."""
    if present is None:
        return None
    if present < ABSENT_BELOW:
        return "absent"
    return "present" if present >= PRESENT_FROM else "unsure"
