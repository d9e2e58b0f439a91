"""Saying what to install when an optional library is missing."""

from importlib.util import find_spec


def require_extra(extra: str, *modules: str) -> None:
    """Raise OSError, with what to install, unless all ``modules`` of an extra are installed."""
    missing = [name for name in modules if find_spec(name) is None]
    if missing:
        raise OSError(
            f"This needs {' and '.join(missing)}. Run `pip install {' '.join(missing)}`, or "
            f'`pip install ".[{extra}]"` in a clone of OctoBERT.'
        )
