"""A results folder: every answer, and the scores."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dataset_builder.file_errors import reading, writing
from dataset_builder.gova_words import PAPER_UNSEEN_WORDS, SUBSET_UNSEEN_WORDS
from grounded_perplexity.scores import summarize

from .benchmarks import SCORINGS
from .interface import Record
from .phrases import summarize_phrases, with_presence
from .prepared_plan import TESTS

FORMAT_VERSION = 1
SCORES, CASES, PHRASES = "scores.json", "cases.jsonl", "phrases.jsonl"

_DAMAGE = (json.JSONDecodeError, UnicodeError, KeyError, TypeError, AttributeError)
_WORD_GROUPS = {"paper_words": PAPER_UNSEEN_WORDS, "subset_words": SUBSET_UNSEEN_WORDS}


@dataclass(frozen=True)
class Results:
    folder: Path
    report: dict[str, Any]  # scores.json
    sets: dict[str, list[Record]]  # under the names of its scores

    @property
    def name(self) -> str:
        return str(self.report["system"]["name"])

    @property
    def locator(self) -> str:
        """The name of whatever answered its phrases."""
        return str(self.report["system"].get("localizer", {}).get("name", self.name))

    @property
    def sample(self) -> int | None:
        """How many photos of each test were asked, unless all were."""
        return self.report.get("sample")

    def covers(self, sample: int | None) -> bool:
        return (self.sample or math.inf) >= (sample or math.inf)

    def answerer(self, test: str) -> str:
        return self.locator if is_phrases(test) else self.name

    def judge(self, test: str) -> str:
        """The name of whatever said that a phrase is present."""
        cases = self.sets[test]
        scored = sum(bool(case.get("by_box_score")) for case in cases)
        some = f" for {scored:,} of {len(cases):,}" * (scored < sum(bool(case.get("boxes", True)) for case in cases))
        return self.answerer(test) + f", by its best box's score{some}" * (scored > 0)

    def cases(self, test: str) -> str:
        """Their fingerprint, which the first release did not write."""
        return str(self.report.get("cases", {}).get(test.partition("/")[0], ""))


def having(results: Sequence[Results], test: str) -> list[Results]:
    return [result for result in results if test in result.sets]


def size(records: Sequence[Record], unit: str = "cases") -> str:
    return f"{len(records):,} {unit} on {len({record['photo_id'] for record in records}):,} photos"


def score_sets(records: Iterable[Record]) -> dict[str, list[Record]]:
    """Each test, its parts, and the two lists of held-out words where the unseen test mixes them."""
    tests = defaultdict(list)
    for record in records:
        tests[record["split"]].append(record)
    sets = {}
    for test, members in tests.items():
        sets[test] = members
        if test in SCORINGS:
            parts = defaultdict(list)
            for record in members:
                for part in SCORINGS[test].parts(record):
                    parts[f"{test}/{part}"].append(record)
            sets |= sorted(parts.items())
        for name, words in _WORD_GROUPS.items():
            group = [case for case in members if case["word"] in words] if test == "unseen_test" else []
            if 0 < len(group) < len(members):
                sets[f"{test}/{name}"] = group
    return sets


def is_phrases(test: str) -> bool:
    test = test.partition("/")[0]
    return SCORINGS[test].unit == "phrases" if test in SCORINGS else TESTS[test].kind == "phrases"


def scorable(test: str, records: list[Record]) -> list[Record]:
    """A test of presence needs a system that says how sure it is."""
    if test in SCORINGS and SCORINGS[test].of_presence:
        return [record for record in with_presence(records) if "present" in record]
    return with_presence(records) if is_phrases(test) else records


def _summary(name: str, records: list[Record]) -> dict[str, Any]:
    scoring = SCORINGS.get(name.partition("/")[0])
    if scoring is None:
        return summarize_phrases(records) if is_phrases(name) else summarize(records)
    summary: dict[str, Any] = {scoring.unit: len(records)}
    summary |= {key: float(samples[0]) for key, samples in scoring.samples(records).items()}
    if scoring.of_presence and any(record.get("by_box_score") for record in records):
        summary["by_box_score"] = True
    return summary


def write_results(folder: Path, header: dict[str, Any], records: Sequence[Record]) -> dict[str, Any]:
    """scores.json comes last, so a folder that has it has everything."""
    scores = {name: _summary(name, members) for name, members in score_sets(records).items()}
    for name, phrases in ((CASES, False), (PHRASES, True)):
        if lines := [json.dumps(record) + "\n" for record in records if is_phrases(record["split"]) == phrases]:
            with writing(folder / name):
                (folder / name).write_text("".join(lines), encoding="utf-8")
    report = {"format_version": FORMAT_VERSION, **header, "scores": scores}
    with writing(folder / SCORES):
        (folder / f".{SCORES}").write_text(json.dumps(json_safe(report), indent=2) + "\n", encoding="utf-8")
        (folder / f".{SCORES}").replace(folder / SCORES)
    return report


def read_results(folder: str | os.PathLike[str]) -> Results:
    folder = Path(folder)
    if not (folder / SCORES).is_file():
        raise FileNotFoundError(
            f"{folder}: holds no finished results (no {SCORES}); make them with `octobert evaluate`"
        )
    with reading(folder / SCORES, *_DAMAGE):
        report = json.loads((folder / SCORES).read_bytes())
        if (found := report["format_version"]) > FORMAT_VERSION:
            raise ValueError(f"has format {found}, and this release reads {FORMAT_VERSION}; upgrade octobert")
        _ = report["system"]["name"], report["data"]["fingerprint"]
        counts = {name: scores.get("cases") or scores["phrases"] for name, scores in report["scores"].items()}
        files = {
            file: {t: n for t, n in counts.items() if is_phrases(t) == (file == PHRASES)} for file in (CASES, PHRASES)
        }
    sets: dict[str, list[Record]] = {}
    for file in filter(files.get, files):
        with reading(folder / file, *_DAMAGE):
            found = score_sets(json.loads(line) for line in (folder / file).read_bytes().splitlines() if line.strip())
            if files[file] != {name: len(members) for name, members in found.items()}:
                raise ValueError(f"its answers are not the ones that {SCORES} counts; evaluate again")
        sets |= found
    return Results(folder, report, sets)


def json_safe(value: Any) -> Any:
    """JSON has no infinity, which is the log G-PPL of a word that was never located."""
    if isinstance(value, dict):
        return {key: json_safe(item) for key, item in value.items()}
    return None if value == math.inf else value
