"""The report's main results, as sentences."""

from collections.abc import Sequence
from typing import NamedTuple

from grounded_perplexity.scores import summarize

from ...evaluation.results import Results
from .columns import statement
from .regression import hardness, is_clear
from .studies import Study


class Summary(NamedTuple):
    scores: list[str]  # one for each study
    largest: Study  # the one with the most words
    effects: list[str]  # its clear effects, the strongest first


def summary(results: Results, studies: Sequence[Study]) -> Summary:
    largest = max(studies, key=lambda study: len(study.fitted))
    clear = [row for row in largest.regression.itertuples() if is_clear(row)]
    clear.sort(key=lambda row: abs(row.beta), reverse=True)
    effects = [f"{statement(row.predictor, row.outcome, is_harder=hardness(row) > 0)}." for row in clear]
    return Summary([_scores(results, study) for study in studies], largest, effects)


def _scores(results: Results, study: Study) -> str:
    scores = summarize(results.sets[study.test])
    feats = []
    if scores.get("hr_at_1") is not None:
        feats.append(f"ranks the hidden word first in {scores['hr_at_1']:.1%} of the cases")
    if scores.get("acc_all") is not None:
        feats.append(f"locates what the word refers to in {scores['acc_all']:.1%} of the cases with gold boxes")
    return f"{study.title}: the system {', and '.join(feats)}."
