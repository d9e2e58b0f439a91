"""Writes an output folder whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_SCRATCH = ".octobert-unfinished-"


@contextmanager
def new_folder(output: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty folder that becomes `output` if the block succeeds. Its parent is free for scratch files."""
    output = Path(output).resolve()
    exists = output.exists()
    if exists and (output.is_file() or any(not file.name.startswith(_SCRATCH) for file in output.iterdir())):
        raise FileExistsError(f"{output}: already exists and is not an empty folder; choose another output")
    output.parent.mkdir(parents=True, exist_ok=True)
    # An existing folder may be a mount point or somebody's working folder, so it is filled, not replaced.
    with tempfile.TemporaryDirectory(dir=output if exists else output.parent, prefix=_SCRATCH) as scratch:
        folder = Path(scratch, "output")
        folder.mkdir()
        yield folder
        if exists:
            for file in list(folder.iterdir()):
                file.rename(output / file.name)
        else:
            folder.rename(output)
