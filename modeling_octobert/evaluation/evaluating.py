"""Runs a system over the tests. Each photo's answers are saved as they come, so a run resumes."""

import json
import logging
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from tqdm.auto import tqdm

from dataset_builder.file_errors import writing

from ..checkpoints.budget import processor_name
from ..checkpoints.loading import best_device
from .benchmarks import make_plan
from .interface import System
from .plan import Plan, Request
from .results import CASES, FORMAT_VERSION, PHRASES, SCORES, scorable, write_results

logger = logging.getLogger(__name__)

_JOURNAL = "unfinished.jsonl"
_LOCK = ".lock"
_LIBRARIES = ("torch", "transformers", "tokenizers", "numpy", "pillow")


def evaluate_system(
    system: System,
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    tests: Sequence[str] | None = None,
    *,
    coco_split: str | None = None,
    photos: int | None = None,
    images: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Write a results folder, or finish an interrupted one. Returns the content of its scores.json.

    Args:
        data: a prepared folder, a COCO folder, a folder of kinds, or files of referring expressions or caption pairs.
        tests: by default seen_test and unseen_test, or all of another benchmark's that the system can take.
        coco_split: val2017 by default.
        photos: ask only a fixed sample of this many photos of each test.
        images: the folder of the photos that referring expressions or caption pairs name.
    """
    check_output(Path(output))
    request = Request(Path(data), tests, photos, coco_split, Path(images) if images else None)
    return run_plan(system, make_plan(request), request, Path(output))


def run_plan(system: System, plan: Plan, request: Request, folder: Path) -> dict[str, Any]:
    data = request.data
    if plan.is_prepared:
        warn_of_trained_words(system, plan.data)
    system.expect(plan.words)
    header = {
        "system": {"name": system.name, **system.about},
        "data": {"name": os.fspath(data)} | plan.data,
        "cases": plan.cases,
        "sample": request.photos,
        "device": f"{best_device().type}: {processor_name(best_device())}",
        "versions": {name: version(name) for name in _LIBRARIES},
    }
    identity = {"format_version": FORMAT_VERSION, "tests": sorted(plan.tests)} | header
    identity["data"] = plan.data["fingerprint"]
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / _LOCK, blocking=False):
            answers = _run(system, plan, folder / _JOURNAL, json.loads(json.dumps(identity)))
            records = [r for test in plan.tests for r in scorable(test, [a for a in answers if a["split"] == test])]
            if not records:
                (folder / _JOURNAL).unlink(missing_ok=True)
                raise ValueError(f"{data}: has no cases in {' or '.join(plan.tests)} that {system.name} can answer")
            report = write_results(folder, header | {"trained_photos": _trained_photos(system, plan, records)}, records)
            (folder / _JOURNAL).unlink()
    except Timeout:
        raise FileExistsError(f"{folder}: another evaluation is writing here right now") from None
    with suppress(OSError):
        (folder / _LOCK).unlink()
    return report


def warn_of_trained_words(system: System, manifest: dict[str, Any]) -> None:
    """A word is unseen only for a model whose training held it out."""
    training = system.about.get("training")
    trained = set(manifest["held_out"]) & {word.lower() for word in system.about.get("learned_words", [])}
    while training and training.get("data"):
        trained |= set(manifest["held_out"]) - set(training["data"]["held_out"])
        training = training.get("after")
    if trained:
        logger.warning(
            "These words are not unseen for %s, which was trained on or taught them: %s",
            system.name,
            ", ".join(sorted(trained)),
        )


def _trained_photos(system: System, plan: Plan, records: list[dict[str, Any]]) -> dict[str, Any] | None:
    """For each test that has any, the ids of the photos that the system was trained on. None if nobody can tell."""
    found: dict[str, set[str]] = {}
    for record in records:
        if record["photo_id"] in system.training_photos:
            found.setdefault(record["split"], set()).add(record["photo_id"])
    for test, photo_ids in found.items():
        named = f"{len(photo_ids)} of the photos of {test}, such as {min(photo_ids)}"
        logger.warning("%s was trained on %s; its scores there are too good", system.name, named)
    trained_on = system.about.get("training", {}).get("data")
    elsewhere = trained_on and trained_on["fingerprint"] != plan.data["fingerprint"]
    if elsewhere and not system.training_photos and plan.is_prepared:
        logger.warning("%s was trained on other prepared data, and does not list its photos", system.name)
        return None
    return {test: sorted(photo_ids) for test, photo_ids in found.items()}


def check_output(folder: Path) -> None:
    """It must be new, empty, or an unfinished run."""
    names = {file.name for file in folder.iterdir()} if folder.is_dir() else set()
    ours = {_LOCK} | ({_JOURNAL, CASES, PHRASES, SCORES, f".{SCORES}"} if _JOURNAL in names else set())
    if folder.is_file() or names - ours:
        raise FileExistsError(f"{folder}: already exists and is not an empty folder; choose another output")


def _run(system: System, plan: Plan, journal: Path, identity: dict[str, Any]) -> list[dict[str, Any]]:
    """The journal is the identity, then a line for each photo. A kill can only cut its last line short."""
    content = journal.read_bytes() if journal.exists() else b""
    whole = content[: content.rfind(b"\n") + 1]
    try:
        first, *done = [json.loads(line) for line in whole.splitlines()] or [identity]
        first, answers = dict(first), dict[str, list[dict[str, Any]]](done)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{journal}: is damaged; delete the folder to start afresh") from error
    if answers:
        differing = [key for key in identity if first.get(key, identity[key]) != identity[key]]
        # No name can vouch for a system's weights or code, but its answers can.
        probe = max(answers, key=lambda photo_id: len(answers[photo_id]))
        if differing or not _alike(answers[probe], json.loads(json.dumps(plan.run(system, probe)))):
            cause = f"that differs in its {differing[0]}" if differing else "whose system gave other answers"
            raise FileExistsError(f"{journal.parent}: holds an unfinished evaluation {cause}; choose another output")
    with writing(journal):
        if answers:
            os.truncate(journal, len(whole))
        else:
            journal.write_bytes(json.dumps(identity).encode() + b"\n")
    waiting = [photo_id for photo_id in plan if photo_id not in answers]
    for photo_id in tqdm(waiting, desc=system.name, unit="photo", initial=len(answers), total=len(plan)):
        answers[photo_id] = plan.run(system, photo_id)
        with writing(journal), journal.open("ab") as file:
            file.write(json.dumps([photo_id, answers[photo_id]]).encode() + b"\n")
    return [record for photo_id in plan for record in answers[photo_id]]


def _alike(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        keys = (a.keys() | b.keys()) - {"tokens"}  # Earlier releases did not record a word's tokens.
        return all(key in a and key in b and _alike(a[key], b[key]) for key in keys)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_alike, a, b))
    return math.isclose(a, b, abs_tol=1e-3) if isinstance(a, float) and isinstance(b, float) else a == b
