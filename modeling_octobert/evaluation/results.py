"""Evaluates a checkpoint into a results folder: cases.jsonl and scores.json."""

import json
import math
import os
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from tqdm.auto import tqdm

from dataset_builder.folders import new_folder
from dataset_builder.prepared import load_split, read_manifest
from dataset_builder.words import PAPER_UNSEEN_WORDS, SUBSET_UNSEEN_WORDS
from grounded_perplexity.scores import summarize

from ..loading import load_checkpoint
from .cloze import Towers, run_cases

FORMAT_VERSION = 1
_WORD_GROUPS = {"paper_words": PAPER_UNSEEN_WORDS, "subset_words": SUBSET_UNSEEN_WORDS}


def evaluate_checkpoint(
    checkpoint: str, data: str | os.PathLike[str], output: str | os.PathLike[str], splits: Sequence[str]
) -> dict[str, Any]:
    """Returns the content of scores.json."""
    manifest = read_manifest(data)
    with new_folder(output) as folder:
        tests = {split: rows for split in splits if (rows := load_split(data, split)) is not None}
        if not any(manifest["counts"]["gova"][split]["cases"] for split in tests):
            raise ValueError(f"{data}: has no cases in {' or '.join(splits)}")
        model, processor = load_checkpoint(checkpoint)
        scores: dict[str, Any] = {}
        with (folder / "cases.jsonl").open("w", encoding="utf-8") as file:
            for split, rows in tests.items():
                cases = list(run_cases(Towers(model, processor), tqdm(rows, desc=split, unit="photo")))
                file.writelines(json.dumps({"split": split, **case}) + "\n" for case in cases)
                scores |= _score_sets(split, cases)
        report = {
            "format_version": FORMAT_VERSION,
            "model": {
                "name": checkpoint,
                "recipe": model.config.recipe,
                "dtype": str(model.dtype).removeprefix("torch."),
            },
            "data": {"name": os.fspath(data)} | {key: manifest[key] for key in ("fingerprint", "seed", "held_out")},
            "device": model.device.type,
            "versions": {name: version(name) for name in ("torch", "transformers")},
            "scores": scores,
        }
        (folder / "scores.json").write_text(json.dumps(_json_safe(report), indent=2) + "\n", encoding="utf-8")
    return report


def _score_sets(split: str, cases: list[dict[str, Any]]) -> dict[str, Any]:
    """The split, and the two lists of held-out words apart where it mixes them."""
    sets = {split: cases}
    if split == "unseen_test":
        groups = {f"{split}/{name}": [c for c in cases if c["word"] in words] for name, words in _WORD_GROUPS.items()}
        sets |= {name: group for name, group in groups.items() if len(group) < len(cases)}
    return {name: summarize(members) for name, members in sets.items() if members}


def _json_safe(value: Any) -> Any:
    """JSON has no infinity, which is the log G-PPL of a word that was never located."""
    if isinstance(value, dict):
        return {key: _json_safe(item) for key, item in value.items()}
    return None if value == math.inf else value
