"""Joins the scores of each word of a test with its predictors, and fits them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from grounded_perplexity.scores import summarize

from ...evaluation.results import Record, Results
from ...evaluation.wide import MIN_PHOTOS
from .columns import OUTCOMES, PREDICTORS, RATINGS, SCENE, TEXT
from .corpus import scene_predictors, unigram_log_ppl
from .glossary import TESTS
from .norms import Norms
from .regression import CannotFit, check_size, regress
from .split_words import split_words

_PREFIXES = {"seen_test": "", "wide_test": "wide_"}  # the tests that are studied, and how their files' names begin


@dataclass(frozen=True)
class Study:
    test: str
    words: pd.DataFrame  # every word of the test, and whether it is "fitted"
    regression: pd.DataFrame
    notes: list[str]
    split_words: Sequence[str] = ()  # those that the system reads as several tokens

    @property
    def title(self) -> str:
        return TESTS[self.test].label

    @property
    def prefix(self) -> str:
        return _PREFIXES[self.test]

    @property
    def fitted(self) -> pd.DataFrame:
        return self.words[self.words["fitted"]].drop(columns="fitted")

    @property
    def predictors(self) -> list[str]:
        return [name for name in PREDICTORS if name in set(self.regression["predictor"])]

    @property
    def outcomes(self) -> list[str]:
        return [name for name in OUTCOMES if name in set(self.regression["outcome"])]


def run_studies(
    results: Results, data: Path, norms: Norms | None, text_log_ppl: Callable[[Sequence[Record]], list[float]]
) -> tuple[list[Study], list[str]]:
    """A study of each test that can be fitted, and why any other cannot."""
    tables, failures, studies = {}, {}, []
    for test in filter(results.sets.__contains__, _PREFIXES):
        words = _scores_and_ratings(results.sets[test], norms)
        boxed = any(case["gold_boxes"] for case in results.sets[test])
        predictors = [*(norms.scales if norms else []), *TEXT, *(SCENE if boxed else [])]
        try:
            check_size(len(_rated(words)), len(predictors))  # before RoBERTa is loaded
            tables[test] = words, predictors
        except CannotFit as error:
            unrated = len(words) - len(_rated(words))
            failures[test] = str(error) + f" (the norms lack {unrated} of its {len(words)})" * bool(unrated)

    cases = [case for test in tables for case in results.sets[test]]
    if cases:
        values = pd.DataFrame(scene_predictors(data, cases)).assign(roberta_log_ppl=text_log_ppl(cases))
        means = values.groupby([pd.Series(case[key] for case in cases) for key in ("split", "word")]).mean()
        unigram = pd.Series(unigram_log_ppl(data, {case["word"] for case in cases}))
        for test, (words, predictors) in tables.items():
            outcomes = [name for name in OUTCOMES if name in words]
            words = words.join(means.loc[test]).assign(unigram_log_ppl=unigram)
            words = words[["cases", "photos", *["rated_as"] * bool(norms), *predictors, *outcomes]]
            try:
                table, notes, fitted = regress(_rated(words), predictors, outcomes)
                words["fitted"] = words.index.isin(fitted)
                split = split_words(results.sets[test])
                studies.append(Study(test, words, table, _word_notes(words, norms, split) + notes, split))
            except CannotFit as error:
                failures[test] = str(error)
    if not studies:
        causes = "; ".join(f"{test}: {cause}" for test, cause in failures.items())
        raise ValueError(f"{results.folder}: {causes or 'has neither seen_test nor wide_test'}")
    return studies, [f"{TESTS[test].label}, not fitted: {cause}." for test, cause in failures.items()]


def _rated(words: pd.DataFrame) -> pd.DataFrame:
    return words.dropna(subset=[scale for scale in RATINGS if scale in words])


def _scores_and_ratings(cases: Sequence[Record], norms: Norms | None) -> pd.DataFrame:
    words = pd.DataFrame.from_dict(summarize(cases)["per_word"], orient="index").rename_axis("word")
    words["photos"] = pd.DataFrame(cases, columns=["word", "photo_id"]).groupby("word")["photo_id"].nunique()
    if norms:
        words["rated_as"] = [entry * (entry in norms.entries) for entry in map(norms.entry_for, words.index)]
        words = words.join(pd.DataFrame(map(norms.ratings, words.index), index=words.index))
    return words


def _word_notes(words: pd.DataFrame, norms: Norms | None, split: list[str]) -> list[str]:
    fitted = words[words["fitted"]]
    lists = {f"Fitted, but tested on under {MIN_PHOTOS} photos": fitted.index[fitted["photos"] < MIN_PHOTOS].tolist()}
    lists["Read as several tokens, so ranked among spellings of that length"] = split
    if norms:
        lists |= {
            "Left out for lack of a rating": words.index.difference(_rated(words).index).tolist(),
            "Rated under another spelling": [
                f"{w} as {other}" for w, other in fitted["rated_as"].items() if w != other
            ],
            "Rated differently in several rows, whose mean is used": list(filter(norms.is_averaged, fitted.index)),
        }
    notes = [f"{title} ({len(names)}): {', '.join(names)}." for title, names in lists.items() if names]
    if "box_size" not in words:
        notes.append(f"No case has a gold box, so these are unknown: {', '.join(SCENE.values())}.")
    return notes
