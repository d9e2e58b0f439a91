"""The GOVA benchmark. A system of your own needs these names alone; see docs/evaluation.md."""

from .evaluating import evaluate_system
from .interface import Cloze, Photo, Phrase, System, score_word

__all__ = ["Cloze", "Photo", "Phrase", "System", "evaluate_system", "score_word"]
