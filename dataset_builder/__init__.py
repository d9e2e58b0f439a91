"""Grounded captions: annotation readers, the GOVA splits and prepared folders."""

from .builder import Flickr30kEntities
from .prepared import prepare

__all__ = ["Flickr30kEntities", "prepare"]
