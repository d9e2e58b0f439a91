"""Draws the figures, as PNG files. Nothing here touches pyplot's global state or needs a display."""

import io
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .columns import LABELS
from .regression import ALPHA, is_clear
from .studies import Study

_BLUE, _ORANGE = "#0072b2", "#d55e00"
_STRONGEST = 8  # the -log10 p at which the colour is full
_CURVE_COLUMNS = 8


def heat_map(study: Study) -> bytes:
    outcomes, predictors = _axes(study)
    figure = Figure(figsize=(2.6 + 1.05 * len(predictors), 1.4 + 0.65 * len(outcomes)), layout="constrained")
    axes, strength = figure.subplots(), np.full((len(outcomes), len(predictors)), np.nan)
    for row in study.regression.itertuples():
        if row.p <= ALPHA:
            y, x, evidence = outcomes.index(row.outcome), predictors.index(row.predictor), -math.log10(row.p or 1e-300)
            strength[y, x] = math.copysign(evidence, row.beta)
            colour = "white" if evidence > 0.6 * _STRONGEST else "black"
            axes.text(
                x, y, f"{row.beta:+.2f}{'*' * is_clear(row)}\n({evidence:.1f})", ha="center", va="center", c=colour
            )
    image = axes.imshow(strength, cmap="RdBu_r", vmin=-_STRONGEST, vmax=_STRONGEST, aspect="auto")
    axes.set_xticks(range(len(predictors)), [LABELS[name].replace(" ", "\n", 1) for name in predictors], fontsize=9)
    axes.set_yticks(range(len(outcomes)), [LABELS[name] for name in outcomes])
    axes.hlines(np.arange(1, len(outcomes)) - 0.5, -0.5, len(predictors) - 0.5, color="0.85", linewidth=0.8)
    axes.vlines(np.arange(1, len(predictors)) - 0.5, -0.5, len(outcomes) - 0.5, color="0.85", linewidth=0.8)
    axes.set_title(f"{study.title} ({len(study.fitted)} fitted)", loc="left")
    axes.set_xlabel(
        f"Standardised beta (-log10 p). Blank: p > {ALPHA}. *: survives Holm and robust errors.", fontsize=9
    )
    figure.colorbar(image, label="-log10 p, signed", extend="both", pad=0.02)
    return _png(figure)


def scatter_plots(study: Study) -> bytes:
    """Each outcome against each predictor alone, with its least-squares line."""
    outcomes, predictors = _axes(study)
    width, height = 0.8 + 1.7 * len(predictors), 0.7 + 1.7 * len(outcomes)
    figure = Figure(figsize=(width, height))
    figure.subplots_adjust(0.7 / width, 0.55 / height, 1 - 0.1 / width, 1 - 0.1 / height, wspace=0.08, hspace=0.08)
    grid = figure.subplots(len(outcomes), len(predictors), sharex="col", sharey="row", squeeze=False)
    for row in study.regression.itertuples():
        axes = grid[outcomes.index(row.outcome), predictors.index(row.predictor)]
        words = study.fitted[np.isfinite(study.fitted[row.outcome])]
        x, y = words[row.predictor], words[row.outcome]
        axes.scatter(x, y, s=10, color=_BLUE, alpha=0.6, linewidths=0)
        axes.plot(ends := [x.min(), x.max()], np.polyval(np.polyfit(x, y, 1), ends), color=_ORANGE, linewidth=1)
        axes.text(0.04, 0.9, f"r = {row.r:z.2f}", transform=axes.transAxes, fontsize=8)
        axes.set(xlabel=LABELS[row.predictor], ylabel=LABELS[row.outcome])
        axes.locator_params(nbins=3)
        axes.margins(y=0.15)  # room for r
        axes.label_outer()
    return _png(figure)


def learning_curves(curves: pd.DataFrame, words: Sequence[str]) -> bytes:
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
                right.set_ticks([0, top / 2, top], ["0", "0.5", "1"])
                right.set_ylabel("IoU", color=_BLUE)
        axes.set_title(f"{word} ({curve['cases'].iloc[0]})", fontsize=9, pad=3, y=1, parse_math=False)
        axes.set_ylim(0, top)
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
        axes.locator_params("y", nbins=3)
        axes.tick_params(labelsize=8, labelleft=place % columns == 0, labelbottom=place + columns >= len(words))
        if place % columns == 0:
            axes.set_ylabel("log PPL", color=_ORANGE)
    figure.supxlabel("Training steps. Titles give the number of cases.", fontsize=10)
    return _png(figure)


def _axes(study: Study) -> tuple[list[str], list[str]]:
    return list(study.regression["outcome"].unique()), list(study.regression["predictor"].unique())


def _png(figure: Figure) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=110)
    return stream.getvalue()
