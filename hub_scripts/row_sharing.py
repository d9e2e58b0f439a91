"""Shares rows among the processes of `accelerate launch`. The first reads and prints; others need just the model."""

import base64
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

Answer = Callable[[list[Any]], list[Any]]  # for each row its result, or its fault

_PHOTO_BYTES = 2**25  # the first process answers for larger ones itself


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "MASTER_ADDR" in os.environ else 1


def is_first_process() -> bool:
    return process_count() == 1 or os.environ.get("RANK", "0") == "0"


@contextmanager
def joined(device: str | None) -> Iterator[None]:
    """Before the model is loaded, since it gives each process its GPU."""
    import torch
    from accelerate import PartialState

    state = PartialState(cpu=device == "cpu" or not torch.cuda.is_available())
    try:
        yield
    finally:
        state.destroy_process_group()


@contextmanager
def leading(answer: Answer, settings: Mapping[str, Any]) -> Iterator[Answer]:
    """In the first process: like `answer`, with each process taking a part of the rows."""
    from modeling_octobert.utils.processes import broadcast, check_alike, gather

    def shared(rows: list[Any]) -> list[Any]:
        size = -(-len(rows) // process_count())
        broadcast(json.dumps({"size": size, **_packed(rows[size:])}).encode())
        own = answer(rows[:size])
        theirs = [result for part in gather([]) for result in part]
        # A row that failed there is tried here, where its files have their names.
        return own + [result or answer([row])[0] for row, result in zip(rows[size:], theirs, strict=True)]

    check_alike(settings)
    yield shared
    broadcast(b"")


def follow(answer: Answer, settings: Mapping[str, Any]) -> None:
    """In the other processes, until the first has no more rows."""
    from modeling_octobert.utils.processes import broadcast, check_alike, gather

    check_alike(settings)
    while content := broadcast(b""):
        job = json.loads(content)
        first = job["size"] * (int(os.environ["RANK"]) - 1)
        rows = job["rows"][first : first + job["size"]]
        results = answer([row and row | {"image": base64.b64decode(job["photos"][row["image"]])} for row in rows])
        gather([None if isinstance(result, Exception) else result for result in results])


def _packed(rows: list[Any]) -> dict[str, Any]:
    """With each photo once. None stands for a row that cannot travel."""
    photos: dict[str, str] = {}
    packed: list[Any] = [None] * len(rows)
    for place, row in enumerate(rows):
        with suppress(OSError, ValueError, TypeError, KeyError):
            name = os.fspath(row["image"])
            if name not in photos:
                if not os.path.isfile(name) or os.path.getsize(name) > _PHOTO_BYTES:
                    continue
                photos[name] = base64.b64encode(Path(name).read_bytes()).decode()
            packed[place] = json.loads(json.dumps({**row, "image": name}))
    return {"rows": packed, "photos": photos}
