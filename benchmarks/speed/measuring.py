"""Clocks, and the wording of what they show."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import median, quantiles
from typing import Any, NamedTuple

OCTOBERT = (sys.executable, "-m", "hub_scripts.cli")

# A child's peak starts at its parent's size, so a small process stands between the benchmark and what it measures.
_WATCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Setting(NamedTuple):
    flickr30k: Path
    data: Path  # prepared from it
    work: Path
    coco: Path | None = None
    photos: int | None = None  # at most, in each part


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # the peak of the largest process


def seconds(job: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    job(*arguments)
    return time.perf_counter() - start


def cost(*command: str | os.PathLike[str], on_line: Callable[[str], None] | None = None) -> Cost:
    """Of a command in a process of its own. `on_line` gets its messages as they come."""
    pipe, said = subprocess.PIPE, []
    with subprocess.Popen([sys.executable, "-c", _WATCHER, *command], stdout=pipe, stderr=pipe, text=True) as process:
        assert process.stdout and process.stderr
        for line in process.stderr:
            said.append(line)
            if on_line:
                on_line(line)
        measured = process.stdout.read().split()
    if process.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{''.join(said[-30:])}")
    return Cost(float(measured[0]), int(measured[1]) * (1 if sys.platform == "darwin" else 1024) / 1e9)


def spread(times: Sequence[float]) -> str:
    """The median, and the quartiles."""
    low, _, high = quantiles(times, n=4, method="inclusive")
    scale, unit, digits = (1, "s", 2) if median(times) >= 1 else (1000, "ms", 0)
    return f"{scale * median(times):.{digits}f} {unit} [{scale * low:.{digits}f}, {scale * high:.{digits}f}]"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows))
