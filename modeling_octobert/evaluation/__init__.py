"""The GOVA benchmark. A system of your own needs these names alone; see docs/evaluation.md."""

from .interface import Cloze, Photo, Phrase, System, score_word
from .runs import evaluate_system

__all__ = ["Cloze", "Photo", "Phrase", "System", "evaluate_system", "score_word"]
