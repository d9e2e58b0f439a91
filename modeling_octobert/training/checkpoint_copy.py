"""Only the first machine saves checkpoints. To resume, it sends one to each machine that does not see its disk."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from accelerate import PartialState
from transformers.trainer import TRAINER_STATE_NAME

from ..utils.processes import broadcast, gather

_CHUNK = 2**26  # bytes


@contextmanager
def checkpoint_here(checkpoint: str | None, output_dir: Path) -> Iterator[str | None]:
    """From its path on the first machine, its path on this one."""
    state = PartialState()
    if checkpoint is None or state.num_processes == 1:
        yield checkpoint
        return
    own = output_dir / Path(checkpoint).name
    marks = gather(_mark(own))
    with ExitStack() as stack:
        copy = None
        if state.is_local_main_process and marks[state.process_index] != marks[0]:
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="octobert-")), own.name)
            copy.mkdir()
        if len(set(marks)) > 1:
            _send(own, copy)
        if copy:
            for file in own.glob("rng_state_*"):  # each process has saved its own
                shutil.copy(file, copy)
        yield gather(str(copy or own))[state.process_index - state.local_process_index]


def _mark(checkpoint: Path) -> str | None:
    file = checkpoint / TRAINER_STATE_NAME
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.exists() else None


def _send(checkpoint: Path, copy: Path | None) -> None:
    first = PartialState().is_main_process
    for name in gather([file.name for file in checkpoint.iterdir() if file.is_file()] if first else None)[0]:
        with ExitStack() as stack:
            source = stack.enter_context((checkpoint / name).open("rb")) if first else None
            target = stack.enter_context((copy / Path(name).name).open("wb")) if copy else None
            while chunk := broadcast(source.read(_CHUNK) if source else b""):
                if target:
                    target.write(chunk)
