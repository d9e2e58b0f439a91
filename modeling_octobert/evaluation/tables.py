"""Builds the benchmark's tables from results folders."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from grounded_perplexity.scores import KS, as_boxes, box_iou, case_values

from .coco_tables import coco_tables
from .intervals import RESAMPLES, Values, intervals, paired_differences
from .paper_figures import paper_rows
from .phrases import by_type, recalls
from .results import Record, Results, is_phrases
from .table_formats import Table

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
    results: Sequence[Results], against: Results | None = None, authors_rules: bool = False
) -> list[Table]:
    """The first system is the subject: it is compared with `against`, and its mistakes choose the misnamed cases."""
    everyone = [*results, *filter(None, [against])]
    for other in everyone:
        if other.report["data"]["fingerprint"] != results[0].report["data"]["fingerprint"]:
            raise ValueError(f"{other.folder} and {results[0].folder} come from different prepared data")
    names = [result.name for result in results]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two systems are named {twice[0]!r}; tell them apart with `octobert evaluate --name`")
    values = by_authors_rules if authors_rules else case_values
    tables = [
        *_cloze(results, values),
        *_compared(results[0], against, values),
        *_misnamed(results, values),
        *_shuffled(results, values),
        *_phrases(results),
        *coco_tables(results, against),
        _budgets(results),
    ]
    return [table for table in tables if table.rows]


def preface(results: Sequence[Results], authors_rules: bool) -> str:
    rules = "the rules of the authors' code" if authors_rules else "the paper's formulas"
    text = f"Scored by {rules}. Brackets are 95% intervals from {RESAMPLES:,} resamples of the photos."
    return text + (f" {OWL_NOTE}" if any(r.report["system"].get("recipe") == "compact" for r in results) else "")


def _size(records: Sequence[Record], unit: str = "cases") -> str:
    return f"{len(records):,} {unit} on {len({record['photo_id'] for record in records}):,} photos."


def _having(results: Sequence[Results], test: str) -> list[Results]:
    return [result for result in results if test in result.sets]


def _cloze(results: Sequence[Results], values: Values) -> Iterator[Table]:
    for test, title in _TITLES.items():
        if not is_phrases(test) and (systems := _having(results, test)):
            ours: list[Any] = [(system.name, intervals(system.sets[test], values)) for system in systems]
            theirs = [(f"{name} (paper)", figures) for name, figures in paper_rows(test).items()]
            yield Table(
                title, f"{_size(systems[0].sets[test])} {_PAPER_NOTE * bool(theirs)}".strip(), _CLOZE, ours + theirs
            )


def _compared(first: Results, second: Results | None, values: Values) -> Iterator[Table]:
    if second is None:
        return
    if not (shared := [test for test in _TITLES if test in first.sets and test in second.sets]):
        raise ValueError(f"{first.folder} and {second.folder} have no test in common")
    note = "Paired: both are scored on the same resamples. An interval that holds 0 shows no clear difference."
    for phrases, columns, scores in ((False, _CLOZE, values), (True, _RECALL, recalls)):
        tests = [test for test in shared if is_phrases(test) == phrases]
        rows: list[Any] = [(_TITLES[t], paired_differences(first.sets[t], second.sets[t], scores)) for t in tests]
        yield Table(f"{first.name} minus {_locator(second) if phrases else second.name}", note, columns, rows)


def _misnamed(results: Sequence[Results], values: Values) -> Iterator[Table]:
    def key(case: Record) -> tuple[Any, ...]:
        return case["photo_id"], case["caption"], case["text"]

    wrong = [case for case in results[0].sets.get("unseen_test", []) if case.get("rank", 1) > 1]
    if keys := set(map(key, wrong)):
        pointers = [system for system in _having(results, "unseen_test") if "boxes" in system.sets["unseen_test"][0]]
        rows: list[Any] = [
            (system.name, intervals([case for case in system.sets["unseen_test"] if key(case) in keys], values))
            for system in pointers
        ]
        note = f"The unseen cases that {results[0].name} names wrongly: {_size(wrong)}"
        yield Table("Word-agnostic grounding", note, _BOXES, rows)


def _shuffled(results: Sequence[Results], values: Values) -> Iterator[Table]:
    rows: list[Any] = []
    for words in ("seen", "unseen"):
        for system in _having(_having(results, f"{words}_shuffled"), f"{words}_test"):
            own, other = system.sets[f"{words}_test"], system.sets[f"{words}_shuffled"]
            scores = {"own": intervals(own, values), "other": intervals(other, values)}
            scores["change"] = paired_differences(other, own, values)
            cells = {f"{key}_{name}": found[key] for name, found in scores.items() for key in _WORDS if key in found}
            rows.append((f"{system.name}, {words} words", cells))
    photos = {"own": "own photo", "other": "another", "change": "change"}
    columns = {f"{key}_{name}": f"{score}, {photo}" for key, score in _WORDS.items() for name, photo in photos.items()}
    yield Table("Does the photo matter?", "Each photo's cases, asked with another photo of the test.", columns, rows)


def _locator(result: Results) -> str:
    return str(result.report["system"].get("localizer", {}).get("name", result.name))


def _phrases(results: Sequence[Results]) -> Iterator[Table]:
    for test in filter(is_phrases, _TITLES):
        if systems := _having(results, test):
            note = _size(systems[0].sets[test], "phrases") + " A box is right from an IoU of 0.5."
            yield Table(
                _TITLES[test], note, _RECALL, [(_locator(s), intervals(s.sets[test], recalls)) for s in systems]
            )
            groups = [(_locator(system), by_type(system.sets[test])) for system in systems]
            rows: list[Any] = [
                (f"{kind} ({len(members):,}): {name}", intervals(types[kind], recalls))
                for kind, members in groups[0][1].items()
                for name, types in groups
            ]
            yield Table(f"{_TITLES[test]}, by type", "A phrase of several types counts for each.", _RECALL, rows)


def _budgets(results: Sequence[Results]) -> Table:
    rows: list[Any] = []
    for result in results:
        stages: list[dict[str, Any]] = []
        stage = result.report["system"].get("training")
        while stage:
            stages.insert(0, stage)
            stage = stage.get("after")
        cells = {"evaluated": result.report["system"].get("precision", "")}
        if stages:
            last = stages[-1]
            cells |= {
                "parameters": f"{last['trained_parameters'] / 1e6:.1f}M",
                "steps": " + ".join(f"{stage['steps']:,} x {stage['batch_size']}" for stage in stages),
                "rate": ", ".join(f"{stage['learning_rate']:g}" for stage in stages),
                "minutes": " + ".join(f"{stage['device_minutes']:.1f}" for stage in stages),
                "on": f"{last['processor']}, {last['precision']}",
            }
        rows.append((result.name, cells))
    columns = {"parameters": "Trained weights", "steps": "Steps x batch", "rate": "Learning rate"}
    columns |= {"minutes": "Core or GPU minutes", "on": "Trained on", "evaluated": "Evaluated in"}
    return Table(
        "Budgets", "Training steps alone: not the towers' own training, nor caching their outputs.", columns, rows
    )
