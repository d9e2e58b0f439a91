"""Builds the benchmark's tables from results folders."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

from grounded_perplexity.scores import KS, as_boxes, box_iou, case_values

from .intervals import RESAMPLES, Values, intervals, paired_differences
from .paper_figures import paper_rows
from .phrases import by_type, called_absent, recalls
from .results import Record, Results, having, is_phrases, size
from .scoring_tables import scoring_tables
from .table_formats import Table

BUDGETS = "Budgets"
OWL_NOTE = (
    "The compact recipe's frozen OWL-ViT was trained on named boxes, held-out words among them. So its unseen scores "
    "show that our training needs no example of a word, not that no part of the model has met it. Its seen scores "
    "rest on that tower's training too."
)
_PAPER_NOTE = (
    "Rows marked (paper) are the figures of Ma, Pan and Chai (2023), from other cases and four times the 8k subset's "
    "photos. Their Any figures follow the rules of the authors' code."
)
_TITLES = {
    "seen_test": "Seen words",
    "unseen_test": "Unseen words",
    "unseen_test/subset_words": "Unseen words: the 12 subset words",
    "unseen_test/paper_words": "Unseen words: the paper's words",
    "wide_test": "The wide word set",
    "tune": "Tuning split",
    "phrases": "Phrase grounding",
    "tune_phrases": "Phrase grounding on the tuning split",
}
_WORDS = {"log_ppl": "log PPL", "hr_at_1": "HR@1"}
_BOXES = {"iou_all": "IoU All", "iou_any": "IoU Any", "acc_all": "Acc All", "acc_any": "Acc Any"}
_CLOZE = {"log_gppl_all": "log G-PPL All", "log_gppl_any": "log G-PPL Any"}
_CLOZE |= {"ghr_at_1_all": "G-HR@1 All", "ghr_at_1_any": "G-HR@1 Any"} | _WORDS | _BOXES
_RECALL = {f"recall_at_{k}_{name}_box": f"R@{k} {name}" for name in ("any", "merged") for k in KS}


def by_authors_rules(case: Mapping[str, Any]) -> dict[str, float]:
    """Any averages over the predicted boxes, every token is read at the first mask, and a hit is a tie with the top."""
    case = dict(case)
    if case.get("boxes"):
        case["iou_any"] = float(box_iou(as_boxes(case["boxes"]), as_boxes(case["gold_boxes"])).max(axis=1).mean())
    if theirs := case.get("authors"):
        case |= {"log_ppl": theirs["log_ppl"], "rank": 1 if theirs["hit"] else max(2, case["rank"])}
    return case_values(case)


def build_tables(
    results: Sequence[Results], against: Sequence[Results] = (), authors_rules: bool = False
) -> list[Table]:
    """The first system is the subject: it is compared with each of `against`, and chooses the misnamed cases."""
    for first, second in combinations([*results, *against], 2):
        _check_same_cases(first, second)
    for rival in against:
        if not rival.sets.keys() & results[0].sets.keys():
            raise ValueError(f"{results[0].folder} and {rival.folder} have no test in common")
    for first, second in combinations(results, 2):
        if first.name == second.name and first.sets.keys() & second.sets.keys():
            raise ValueError(f"two systems are named {first.name!r}; tell them apart with `octobert evaluate --name`")
    values = by_authors_rules if authors_rules else case_values
    tables = []
    for photos in sorted({result.sample for result in results}, key=lambda photos: -(photos or math.inf)):
        sampled = [result for result in results if result.sample == photos]
        systems = [_on_photos_of(sampled, result) for result in results if result.covers(photos)]
        rivals = [_on_photos_of(sampled, rival) for rival in against if rival.covers(photos)]
        for table in _scores(systems, rivals if results[0].covers(photos) else [], values):
            title = f"{table.title}, on a sample of {photos:,} photos" if photos else table.title
            tables.append(table._replace(title=title, rows=[row for row in table.rows if row[1]]))
    return [table for table in (*tables, _trained_photos(results), _budgets(results)) if table.rows]


def _check_same_cases(first: Results, second: Results) -> None:
    if "cases" not in first.report or "cases" not in second.report:  # the first release wrote no such fingerprints
        if first.report["data"]["fingerprint"] != second.report["data"]["fingerprint"]:
            raise ValueError(f"{second.folder} and {first.folder} come from different prepared data")
    elif tests := [test for test in first.sets if test in second.sets and first.cases(test) != second.cases(test)]:
        raise ValueError(f"{second.folder} and {first.folder} were not asked the same cases in {tests[0]}")


def _on_photos_of(sampled: Sequence[Results], result: Results) -> Results:
    """A longer run holds the very cases of a sample, so it can stand beside it."""
    if not sampled[0].sample:
        return result
    photos = {(test, case["photo_id"]) for other in sampled for test, cases in other.sets.items() for case in cases}
    sets = {test: [case for case in cases if (test, case["photo_id"]) in photos] for test, cases in result.sets.items()}
    return replace(result, sets={test: cases for test, cases in sets.items() if cases})


def _scores(results: Sequence[Results], against: Sequence[Results], values: Values) -> Iterator[Table]:
    yield from _cloze(results, values)
    for rival in against:
        yield from _compared(results[0], rival, values)
    yield from _misnamed(results, values)
    yield from _shuffled(results, values)
    yield from _phrases(results)
    yield from scoring_tables(results, against)


def preface(results: Sequence[Results], authors_rules: bool) -> str:
    rules = "the rules of the authors' code" if authors_rules else "the paper's formulas"
    parts = [f"Scored by {rules}. Brackets are 95% intervals from {RESAMPLES:,} resamples of the photos."]
    if any(result.report["system"].get("recipe") == "compact" and "unseen_test" in result.sets for result in results):
        parts.append(OWL_NOTE)
    parts += [f"{result.name}: {note}" for result in results if (note := result.report["system"].get("note"))]
    return " ".join(dict.fromkeys(parts))


def _cloze(results: Sequence[Results], values: Values) -> Iterator[Table]:
    for test, title in _TITLES.items():
        if not is_phrases(test) and (systems := having(results, test)):
            ours: list[Any] = [(system.name, intervals(system.sets[test], values)) for system in systems]
            theirs = [(f"{name} (paper)", figures) for name, figures in paper_rows(test).items()]
            cases = systems[0].sets[test]
            boxed = [case for case in cases if case["gold_boxes"]]
            notes = [f"{size(cases)}.", _PAPER_NOTE * bool(theirs)]
            if 0 < len(boxed) < len(cases):
                notes.insert(1, f"Only {len(boxed):,} have boxes, and every score but log PPL and HR@1 is of those.")
            yield Table(title, " ".join(notes).strip(), _CLOZE, ours + theirs, systems[0].cases(test))


def _compared(first: Results, second: Results, values: Values) -> Iterator[Table]:
    shared = [test for test in _TITLES if test in first.sets and test in second.sets]
    note = "Paired: both are scored on the same resamples. An interval that holds 0 shows no clear difference."
    for phrases, columns, scores in ((False, _CLOZE, values), (True, _RECALL, recalls)):
        tests = [test for test in shared if is_phrases(test) == phrases]
        rows: list[Any] = [(_TITLES[t], paired_differences(first.sets[t], second.sets[t], scores)) for t in tests]
        yield Table(f"{first.name} minus {second.locator if phrases else second.name}", note, columns, rows)


def _misnamed(results: Sequence[Results], values: Values) -> Iterator[Table]:
    def key(case: Record) -> tuple[Any, ...]:
        return case["photo_id"], case["caption"], case["text"]

    wrong = [case for case in results[0].sets.get("unseen_test", []) if case.get("rank", 1) > 1 and case["gold_boxes"]]
    if keys := set(map(key, wrong)):
        pointers = [s for s in having(results, "unseen_test") if any("boxes" in case for case in s.sets["unseen_test"])]
        rows: list[Any] = [
            (system.name, intervals([case for case in system.sets["unseen_test"] if key(case) in keys], values))
            for system in pointers
        ]
        note = f"The unseen cases that {results[0].name} names wrongly: {size(wrong)}."
        yield Table("Word-agnostic grounding", note, _BOXES, rows)


def _shuffled(results: Sequence[Results], values: Values) -> Iterator[Table]:
    rows: list[Any] = []
    cases = {}
    for words in ("seen", "unseen"):
        for system in having(having(results, f"{words}_shuffled"), f"{words}_test"):
            own, other = system.sets[f"{words}_test"], system.sets[f"{words}_shuffled"]
            scores = {"own": intervals(own, values), "other": intervals(other, values)}
            scores["change"] = paired_differences(other, own, values)
            cells = {f"{key}_{name}": found[key] for name, found in scores.items() for key in _WORDS if key in found}
            rows.append((f"{system.name}, {words} words", cells))
            cases[words] = system.cases(f"{words}_test")
    photos = {"own": "own photo", "other": "another", "change": "change"}
    columns = {f"{key}_{name}": f"{score}, {photo}" for key, score in _WORDS.items() for name, photo in photos.items()}
    yield Table(
        "Does the photo matter?",
        "Each photo's cases, asked with another photo of the test.",
        columns,
        rows,
        " ".join(cases.values()).strip(),
    )


def _phrases(results: Sequence[Results]) -> Iterator[Table]:
    for test in filter(is_phrases, _TITLES):
        if systems := having(results, test):
            title, cases, count = _TITLES[test], systems[0].cases(test), size(systems[0].sets[test], "phrases")
            rows: list[Any] = [(system.locator, intervals(system.sets[test], recalls)) for system in systems]
            yield Table(title, f"{count}. A box is right from an IoU of 0.5.", _RECALL, rows, cases)
            groups = [(system.locator, by_type(system.sets[test])) for system in systems]
            rows = [
                (f"{kind} ({len(members):,}): {name}", intervals(types[kind], recalls))
                for kind, members in groups[0][1].items()
                for name, types in groups
            ]
            yield Table(f"{title}, by type", "A phrase of several types counts for each.", _RECALL, rows, cases)
            rows = [(system.judge(test), intervals(system.sets[test], called_absent)) for system in systems]
            note = "Every phrase is in its photo. One is called absent below 0.5, which means little for a box's score."
            yield Table(f"{title}: true phrases called absent", note, {"called_absent": "Called absent"}, rows, cases)


def _trained_photos(results: Sequence[Results]) -> Table:
    rows: list[Any] = []
    for result in results:
        if (found := result.report.get("trained_photos", {})) is None:
            rows.append((result.name, {"unknown": "trained on other prepared data, and does not list its photos"}))
        elif found:
            rows.append((result.name, {test: f"{len(photo_ids):,}" for test, photo_ids in found.items()}))
    columns = {key: "" if key == "unknown" else key for _, cells in rows for key in cells}
    note = "A system's scores are too good where it was tested on its training photos. Its scores.json names them."
    return Table("Training photos among those tested", note, columns, rows)


def _budgets(results: Sequence[Results]) -> Table:
    rows: list[Any] = []
    for result in results:
        stages: list[dict[str, Any]] = []
        stage = result.report["system"].get("training")
        while stage:
            stages.insert(0, stage)
            stage = stage.get("after")
        cells = {"evaluated": result.report["system"].get("precision", "")}
        cells["evaluated_on"] = result.report.get("device", "")
        if stages:
            last = stages[-1]
            cells |= {
                "parameters": f"{last['trained_parameters'] / 1e6:.1f}M",
                "steps": " + ".join(f"{stage['steps']:,} x {stage['batch_size']}" for stage in stages),
                "rate": ", ".join(f"{stage['learning_rate']:g}" for stage in stages),
                "minutes": " + ".join(f"{stage['device_minutes']:.1f}" for stage in stages),
                "on": f"{last['processor']}, {last['precision']}",
            }
        if (result.name, cells) not in rows:  # one system may come with a folder for each benchmark
            rows.append((result.name, cells))
    columns = {"parameters": "Trained weights", "steps": "Steps x batch", "rate": "Learning rate"}
    columns |= {"minutes": "Core or GPU minutes", "on": "Trained on", "evaluated": "Evaluated in"}
    columns["evaluated_on"] = "Evaluated on"
    return Table(
        BUDGETS, "Training steps alone: not the towers' own training, nor caching their outputs.", columns, rows
    )
