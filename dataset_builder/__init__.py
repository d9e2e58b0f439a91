"""Grounded captions: annotation readers, the GOVA splits and prepared folders."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .builder import Flickr30kEntities
    from .preparing import prepare

__all__ = ["Flickr30kEntities", "prepare"]


def __getattr__(name: str) -> Any:
    """`datasets` takes seconds to import, and the readers do without it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".preparing" if name == "prepare" else ".builder", __name__), name)
