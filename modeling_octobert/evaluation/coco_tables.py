"""The tables of the COCO benchmark."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .coco_cases import ABSOLUTE_SIDES, RELATIVE_SIDES
from .coco_plan import ABSENCE, CLASSES, NAMES, SIDES
from .coco_scores import coco_samples
from .intervals import differences, estimates
from .results import Results, having, size
from .table_formats import Table


class _Layout(NamedTuple):
    title: str
    note: str
    columns: dict[tuple[str, str], str]  # a score and the part of the test that it is taken on; and the heading


_NAME_PARTS = {"": "all", "not_person": "not person", "one_token": "one token", "several_tokens": "several tokens"}
_FORMS = {"sentence": "Sentence", "bare": "Bare name", "capitals": "Capitals", "list": "List"}
_LAYOUTS = {
    NAMES: _Layout(
        "COCO: masked class names",
        "The first suggestion is right if it is the whole name, behind one mask. Tokens are RoBERTa's, and both "
        "columns by tokens are without person.",
        {
            (score, part): f"{heading}, {cases}"
            for score, heading in {"first_right": "First right", "log_ppl": "log PPL"}.items()
            for part, cases in _NAME_PARTS.items()
        },
    ),
    CLASSES: _Layout(
        "COCO: named classes",
        "The share of asks whose first box fits an instance at an IoU of 0.5.",
        {("first_fits", form): heading for form, heading in _FORMS.items()}
        | {("any_fits", "sentence"): "Sentence, any of ten boxes"},
    ),
    ABSENCE: _Layout(
        "COCO: absence",
        "Each shown class against a random absent one, and against its commonest absent companion. A class is called "
        "absent below 0.5, which means little for a box's score.",
        {(f"auroc_{form}", ""): f"AUROC, {form}" for form in ("random", "companion")}
        | {(f"{form}_called_absent", ""): f"Called absent, {form}" for form in ("shown", "random", "companion")},
    ),
    SIDES: _Layout(
        "COCO: left against right",
        "The share of asks whose first box fits the asked one of a pair at an IoU of 0.5.",
        {("first_fits", ""): "All wordings", ("fits_other", ""): "Fits the other one"}
        | {
            ("first_fits", form): wording.format(name="X", be="is", side="left")
            for form, wording in (RELATIVE_SIDES | ABSOLUTE_SIDES).items()
        },
    ),
}


def coco_tables(results: Sequence[Results], against: Results | None = None) -> Iterator[Table]:
    for test, layout in _LAYOUTS.items():
        if not (systems := having(results, test)):
            continue
        rows: list[Any] = [(_name(system, test), estimates(_samples(system, test))) for system in systems]
        if against and test in against.sets and systems[0] is results[0]:
            paired = differences(_samples(results[0], test), _samples(against, test))
            rows.append((f"{results[0].name} minus {against.name if test == NAMES else against.locator}", paired))
        columns = {_key(*column): heading for column, heading in layout.columns.items()}
        yield Table(layout.title, f"{_sizes(systems[0], test)}. {layout.note}", columns, rows, systems[0].cases(test))


def _key(score: str, part: str) -> str:
    return f"{score}_{part}" if part else score


def _samples(system: Results, test: str) -> dict[str, np.ndarray]:
    parts = {name.partition("/")[2]: found for name, found in system.sets.items() if name.partition("/")[0] == test}
    return {_key(score, part): found for part in parts for score, found in coco_samples(parts[part]).items()}


def _name(system: Results, test: str) -> str:
    return system.name if test == NAMES else system.judge(test) if test == ABSENCE else system.locator


def _sizes(system: Results, test: str) -> str:
    whole = size(system.sets[test], "cases" if test == NAMES else "asks")
    if test == NAMES:
        counts = (
            f"{name}: {len(system.sets.get(f'{test}/{part}', ())):,}" for part, name in _NAME_PARTS.items() if part
        )
        whole += f" ({'; '.join(counts)})"
    return f"{whole} of {system.report['data']['coco_split']}"
