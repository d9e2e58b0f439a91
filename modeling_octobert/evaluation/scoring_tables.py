"""The tables of the tests that have a `Scoring`."""

from collections.abc import Iterator, Sequence
from typing import Any

from .benchmarks import SCORINGS
from .intervals import differences, estimates
from .results import Results, having, size
from .scoring import EACH, WHOLE, Layout, Samples
from .table_formats import Table


def scoring_tables(results: Sequence[Results], against: Sequence[Results] = ()) -> Iterator[Table]:
    for test, scoring in SCORINGS.items():
        systems = having(results, test)
        if not systems:
            continue
        first = systems[0]
        samples = [_samples(system, test) for system in systems]
        rows = [(_name(system, test), estimates(found)) for system, found in zip(systems, samples, strict=True)]
        for rival in having(against, test) if first.name == results[0].name else ():
            paired = differences(samples[0], _samples(rival, test))
            rows.append((f"{first.name} minus {rival.answerer(test)}", paired))
        parts = _parts(first, test)
        for layout in scoring.layouts:
            columns = _columns(layout, list(parts))
            shown: list[Any] = [(name, {key: cells[key] for key in columns if key in cells}) for name, cells in rows]
            note = f"{_sizes(first, test, layout)}. {layout.note}"
            yield Table(layout.title, note, columns, shown, first.cases(test))


def _parts(system: Results, test: str) -> dict[str, Any]:
    """The records of the whole test, and of each of its parts."""
    return {name.partition("/")[2]: found for name, found in system.sets.items() if name.partition("/")[0] == test}


def _key(score: str, part: str) -> str:
    return score if part == WHOLE else f"{score}_{part}"


def _samples(system: Results, test: str) -> Samples:
    samples: Samples = {}
    for part, records in _parts(system, test).items():
        samples |= {_key(score, part): found for score, found in SCORINGS[test].samples(records).items()}
    return samples


def _columns(layout: Layout, parts: Sequence[str]) -> dict[str, str]:
    """A part that has a column of its own gets no second one."""
    named = {WHOLE} | {column.part for column in layout.columns}
    others = [part for part in parts if part not in named]
    headings = {}
    for column in layout.columns:
        for part in others if column.part == EACH else [column.part]:
            headings[_key(column.score, part)] = column.heading.format(part=part)
    return headings


def _name(system: Results, test: str) -> str:
    return system.judge(test) if SCORINGS[test].of_presence else system.answerer(test)


def _sizes(system: Results, test: str, layout: Layout) -> str:
    """Of the test and, unless they are all alike, of the parts that the table shows."""
    text = size(system.sets[test], SCORINGS[test].unit)
    shown = {column.part for column in layout.columns}
    counts = {part: len(records) for part, records in _parts(system, test).items() if {part, EACH} & shown}
    counts.pop(WHOLE, None)
    if len(set(counts.values())) > 1:
        text += f" ({'; '.join(f'{part}: {count:,}' for part, count in counts.items())})"
    split = system.report["data"].get("coco_split")
    return f"{text} of {split}" if split else text
