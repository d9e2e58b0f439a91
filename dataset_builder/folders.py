"""Writes an output folder whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def new_folder(output: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty folder that becomes `output` if the block succeeds. Its parent is free for scratch files."""
    output = Path(output).resolve()
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise FileExistsError(f"{output}: already exists and is not an empty folder; choose another output")
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=f".{output.name}-") as scratch:
        folder = Path(scratch, "output")
        folder.mkdir()
        yield folder
        if output.exists():
            output.rmdir()
        folder.rename(output)
