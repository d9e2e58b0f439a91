"""Runs hub_scripts/pretrain.py, and has one process send itself a real signal at a chosen call.

INTERRUPT is "RANK SIGNAL CALL_NUMBER module:function".
In place of a signal, FULL stops files from growing, and TERM_ALL is SIGTERM to the data loader's workers too.
"""

import gc
import itertools
import multiprocessing
import os
import pkgutil
import resource
import runpy
import signal
import subprocess

import torch

leave_group = torch.distributed.destroy_process_group


def leave_group_as_last_owner(*args):
    """A reducer that outlives the group deadlocks only now and then, so look for the cause."""
    assert not any(type(thing) is torch.nn.parallel.DistributedDataParallel for thing in gc.get_objects())
    leave_group(*args)


torch.distributed.destroy_process_group = leave_group_as_last_owner

if "INTERRUPT" in os.environ:
    rank, name, number, place = os.environ["INTERRUPT"].split()
    path, _, attribute = place.rpartition(":")
    owner, calls = pkgutil.resolve_name(path), itertools.count(1)
    real = getattr(owner, attribute)

    def interrupting(*args, **kwargs):
        if next(calls) == int(number) and os.environ.get("RANK", "0") == rank:
            if name == "FULL":
                resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
            elif name == "TERM_ALL":
                for worker in multiprocessing.active_children():  # from outside, as a launcher does
                    subprocess.run(["sh", "-c", f"kill -TERM {worker.pid}"], check=True)
                os.kill(os.getpid(), signal.SIGTERM)
            else:
                os.kill(os.getpid(), signal.Signals[name])
        return real(*args, **kwargs)

    setattr(owner, attribute, interrupting)

runpy.run_module("hub_scripts.pretrain", run_name="__main__")
