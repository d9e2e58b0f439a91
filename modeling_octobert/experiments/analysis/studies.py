"""Joins the scores of each word of a test with its predictors, and fits them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from grounded_perplexity.scores import summarize

from ...evaluation.results import Record, Results
from ...evaluation.wide import MIN_PHOTOS
from .columns import OUTCOMES, PREDICTORS, RATINGS
from .corpus import scene_predictors, unigram_log_ppl
from .norms import Norms
from .regression import CannotFit, check_size, regress

TITLES = {"seen_test": "Seen words", "wide_test": "Wide word set"}


@dataclass(frozen=True)
class Study:
    test: str
    words: pd.DataFrame  # every word of the test, rated or not
    regression: pd.DataFrame
    notes: list[str]

    @property
    def title(self) -> str:
        return TITLES[self.test]

    @property
    def fitted(self) -> pd.DataFrame:
        return _rated(self.words)


def run_studies(
    results: Results, data: Path, norms: Norms | None, text_log_ppl: Callable[[Sequence[Record]], list[float]]
) -> tuple[list[Study], list[str]]:
    """A study of each test that can be fitted, and why any other cannot."""
    predictors = [name for name in PREDICTORS if name not in RATINGS or (norms and name in norms.scales)]
    tables, failures, studies = {}, [], []
    for test in filter(results.sets.__contains__, TITLES):
        words = _scores_and_ratings(results.sets[test], norms)
        try:
            check_size(len(_rated(words)), len(predictors))  # before RoBERTa is loaded
            tables[test] = words
        except CannotFit as error:
            unrated = len(words) - len(_rated(words))
            failures.append(f"{test}: {error}" + f" (the norms lack {unrated} of its {len(words)})" * bool(unrated))

    if cases := [case for test in tables for case in results.sets[test]]:
        values = pd.DataFrame(scene_predictors(data, cases)).assign(roberta_log_ppl=text_log_ppl(cases))
        means = values.groupby([pd.Series(case[key] for case in cases) for key in ("split", "word")]).mean()
        unigram = pd.Series(unigram_log_ppl(data, {case["word"] for case in cases}))
        for test, words in tables.items():
            outcomes = [name for name in OUTCOMES if name in words]
            words = words.join(means.loc[test]).assign(unigram_log_ppl=unigram)
            words = words[["cases", "photos", *["rated_as"] * bool(norms), *predictors, *outcomes]]
            try:
                regression, notes = regress(_rated(words), predictors, outcomes)
                studies.append(Study(test, words, regression, _word_notes(words, norms) + notes))
            except CannotFit as error:
                failures.append(f"{test}: {error}")
    if not studies:
        raise ValueError(f"{results.folder}: {'; '.join(failures) or 'has neither seen_test nor wide_test'}")
    return studies, [f"No fit for {failure}." for failure in failures]


def _rated(words: pd.DataFrame) -> pd.DataFrame:
    return words.dropna(subset=[scale for scale in RATINGS if scale in words])


def _scores_and_ratings(cases: Sequence[Record], norms: Norms | None) -> pd.DataFrame:
    words = pd.DataFrame.from_dict(summarize(cases)["per_word"], orient="index").rename_axis("word")
    words["photos"] = pd.DataFrame(cases, columns=["word", "photo_id"]).groupby("word")["photo_id"].nunique()
    if norms:
        words["rated_as"] = [entry * (entry in norms.entries) for entry in map(norms.entry_for, words.index)]
        words = words.join(pd.DataFrame(map(norms.ratings, words.index), index=words.index))
    return words


def _word_notes(words: pd.DataFrame, norms: Norms | None) -> list[str]:
    fitted = _rated(words)
    lists = {f"Fitted, but tested on under {MIN_PHOTOS} photos": fitted.index[fitted["photos"] < MIN_PHOTOS].tolist()}
    if norms:
        lists |= {
            "Left out for lack of a rating": words.index.difference(fitted.index).tolist(),
            "Rated under another spelling": [
                f"{w} as {other}" for w, other in fitted["rated_as"].items() if w != other
            ],
            "Rated differently in several rows, whose mean is used": list(filter(norms.is_averaged, fitted.index)),
        }
    return [f"{title} ({len(names)}): {', '.join(names)}." for title, names in lists.items() if names]
