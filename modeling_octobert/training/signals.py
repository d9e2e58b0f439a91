"""Turns SIGTERM into a checkpoint and a clean stop."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from transformers import TrainerCallback


class StopOnSignal(TrainerCallback):
    """On SIGTERM to any process, all of them finish the step, save and stop."""

    def __init__(self, accelerator: Any) -> None:
        self.accelerator = accelerator
        self.signalled = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        before = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "signalled", True))
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, before)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.accelerator.reduce(torch.tensor(float(self.signalled), device=args.device), "sum"):
            control.should_save = control.should_training_stop = True
            control.should_evaluate = False  # a launcher waits only seconds before it kills


@cache
def obey_parent_only() -> None:
    """For a data loader's worker. Launchers signal every process, and a worker's death would abort the last step."""
    if not hasattr(signal, "sigwaitinfo"):  # Linux has it
        return

    def watch() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != os.getppid():
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    threading.Thread(target=watch, daemon=True).start()
