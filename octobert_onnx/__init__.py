"""Answers from a folder that `octobert export` wrote, without importing torch or transformers.

Importing `modeling_octobert` imports both, to register its classes. So this package is a second way into that folder,
for the files that need neither.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from modeling_octobert.exported.answering import ExportedModel
    from modeling_octobert.utils.drawing import draw

__all__ = ["ExportedModel", "draw"]
__path__.append(str(Path(__file__).parent.with_name("modeling_octobert")))

_HOMES = {"ExportedModel": ".exported.answering", "draw": ".utils.drawing"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
