"""Draws the figures, as PNG files. Nothing here touches pyplot's global state or needs a display."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import ListedColormap, Normalize, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .columns import LABELS, is_share, lower_is_better
from .regression import ALPHA, hardness, is_clear
from .studies import Study

PANEL_WIDTH, PANEL_TEXT = 176, 11  # in pixels of the page: two panels fit on a phone

_BLUE, _ORANGE = "#0072b2", "#d55e00"
_SHADES = ListedColormap(colormaps["RdBu_r"](np.linspace(0.2, 0.8, 255)))  # light enough for dark text
_STRENGTH = Normalize(-8, 8)  # the -log10 p at which the colour is full
_CURVE_COLUMNS = 8


def shade(row: Any) -> str:
    """Of a row of the regression. Red is harder, whichever way its outcome runs."""
    return to_hex(_SHADES(_STRENGTH(hardness(row))))


def heat_map(study: Study, title: str) -> Figure:
    outcomes, predictors = study.outcomes, study.predictors
    figure = Figure(figsize=(3.4 + 1.05 * max(len(predictors), 5), 1.5 + 0.65 * len(outcomes)), layout="constrained")
    axes, strength = figure.subplots(), np.full((len(outcomes), len(predictors)), np.nan)
    labels = dict.fromkeys(np.ndindex(strength.shape), "not fitted")
    for row in study.regression.itertuples():
        place = outcomes.index(row.outcome), predictors.index(row.predictor)
        labels[place] = f"{row.beta:+.2f}{'*' * is_clear(row)}\n({abs(hardness(row)):.1f})" * (row.p <= ALPHA)
        strength[place] = hardness(row) if row.p <= ALPHA else np.nan
    for (y, x), label in labels.items():
        axes.text(x, y, label, ha="center", va="center")
    image = axes.imshow(strength, cmap=_SHADES, vmin=_STRENGTH.vmin, vmax=_STRENGTH.vmax, aspect="auto")
    axes.set_xticks(range(len(predictors)), [LABELS[name].replace(" ", "\n", 1) for name in predictors], fontsize=9)
    rows = [f"{LABELS[name]}\n+ is {'harder' if lower_is_better(name) else 'easier'}" for name in outcomes]
    axes.set_yticks(range(len(outcomes)), rows)
    axes.hlines(np.arange(1, len(outcomes)) - 0.5, -0.5, len(predictors) - 0.5, color="0.85", linewidth=0.8)
    axes.vlines(np.arange(1, len(predictors)) - 0.5, -0.5, len(outcomes) - 0.5, color="0.85", linewidth=0.8)
    axes.set_title(f"{title}: {study.title.lower()} ({len(study.fitted)} fitted)", loc="left", parse_math=False)
    axes.set_xlabel(
        f"Standardised beta (-log10 p). Blank: p > {ALPHA}. *: survives Holm and robust errors.", fontsize=9
    )
    bar = figure.colorbar(image, label="-log10 p", extend="both", pad=0.02)
    bar.set_ticks([-8, 0, 8], labels=["8, easier", "0", "8, harder"])
    return figure


def scatter_plots(study: Study) -> dict[str, bytes]:
    """For each predictor, each outcome against it alone. One picture each, so that a page can wrap them."""
    words, pictures = study.fitted.replace(math.inf, math.nan), {}
    shown = {name: words[name] * (100 if is_share(name) else 1) for name in (*study.predictors, *study.outcomes)}
    labels = {name: LABELS[name] + ", %" * is_share(name) for name in shown}
    height = 40 + 125 * len(study.outcomes)
    for predictor, rows in study.regression.groupby("predictor", sort=False):
        figure = Figure(figsize=(PANEL_WIDTH / 72, height / 72))  # so a point is a pixel of the page
        figure.subplots_adjust(45 / PANEL_WIDTH, 36 / height, 1 - 6 / PANEL_WIDTH, 1 - 4 / height, hspace=0.08)
        for axes, row in zip(
            figure.subplots(len(rows), sharex=True, squeeze=False).flat, rows.itertuples(), strict=True
        ):
            known = shown[predictor].notna() & shown[row.outcome].notna()
            x, y = shown[predictor][known], shown[row.outcome][known]
            axes.scatter(x, y, s=14, color=_BLUE, alpha=0.6, linewidths=0)
            ends = [x.min(), x.max()]
            axes.plot(ends, np.polyval(np.polyfit(x, y, 1), ends), color=_ORANGE, linewidth=1.2)
            axes.text(0.04, 0.88, f"r = {row.r:z.2f}", transform=axes.transAxes, fontsize=PANEL_TEXT)
            axes.set_ylabel(labels[row.outcome], fontsize=PANEL_TEXT, labelpad=2)
            axes.tick_params(labelsize=PANEL_TEXT, pad=2)
            axes.locator_params(nbins=3)
            axes.margins(y=0.2)  # room for r
        axes.set_xlabel(labels[predictor], fontsize=PANEL_TEXT, labelpad=2)
        pictures[predictor] = png(figure, dpi=144)
    return pictures


def learning_curves(curves: pd.DataFrame, words: Sequence[str]) -> Figure:
    """A panel for each of `words`, on scales that all the words of `curves` share."""
    columns = min(_CURVE_COLUMNS, len(words))
    rows = math.ceil(len(words) / columns)
    width, height = 1.4 + 1.6 * columns, 0.9 + 1.35 * rows
    figure = Figure(figsize=(width, height))
    figure.subplots_adjust(0.7 / width, 0.6 / height, 1 - 0.7 / width, 1 - 0.3 / height, wspace=0.1, hspace=0.3)
    top = 1.05 * (curves["log_ppl"][np.isfinite(curves["log_ppl"])].max() or 1)
    for place, word in enumerate(words):
        axes, curve = figure.add_subplot(rows, columns, place + 1), curves[curves["word"] == word]
        axes.plot(curve["step"], curve["log_ppl"], ".-", color=_ORANGE, markersize=4)
        if "iou_any" in curve:
            axes.plot(curve["step"], top * curve["iou_any"], ".-", color=_BLUE, markersize=4)
            if place % columns == columns - 1 or place == len(words) - 1:
                right = axes.secondary_yaxis("right")
                right.set_ticks([0, top / 2, top], ["0", "50", "100"])
                right.set_ylabel("IoU Any, %", color=_BLUE)
        axes.set_title(f"{word} ({curve['cases'].iloc[0]})", fontsize=9, pad=3, y=1, parse_math=False)
        axes.set_ylim(0, top)
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
        axes.locator_params("y", nbins=3)
        axes.tick_params(labelsize=8, labelleft=place % columns == 0, labelbottom=place + columns >= len(words))
        if place % columns == 0:
            axes.set_ylabel("log PPL", color=_ORANGE)
    figure.supxlabel("Training steps. Titles give the number of cases.", fontsize=10)
    return figure


def png(figure: Figure, dpi: int = 110) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=dpi)
    return stream.getvalue()
