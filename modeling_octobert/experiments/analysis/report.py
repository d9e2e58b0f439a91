"""Analyses a results folder, and writes the tables, the pictures and the page."""

import hashlib
import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import pandas as pd

from dataset_builder.folders import new_folder
from dataset_builder.prepared import read_manifest

from ...evaluation.results import Record, read_results
from .columns import RATINGS
from .findings import findings_markdown
from .gallery import choose_cases, thumbnails
from .language_model import text_log_ppl
from .norms import read_norms
from .plots import heat_map, scatter_plots
from .report_page import render_page
from .sheets import write_sheet
from .studies import Study, run_studies

FORMAT_VERSION = 1

_PREFIXES = {"seen_test": "", "wide_test": "wide_"}


def analyze(
    results_folder: Path,
    data: Path,
    output: Path,
    norms_file: Path | None = None,
    roberta: str | None = None,
    precision: str = "auto",
    cache: Path | None = None,
) -> tuple[list[Study], list[str]]:
    """Writes `output` whole or not at all. Returns the studies, and the notes that concern them all."""
    norms = read_norms(norms_file) if norms_file else None
    results = read_results(results_folder)
    if (fingerprint := read_manifest(data)["fingerprint"]) != results.report["data"]["fingerprint"]:
        raise ValueError(f"{results_folder}: was evaluated on other data than {data}; give the same --data")
    with new_folder(output) as folder:
        language_model = partial(text_log_ppl, source=roberta, precision=precision, cache=cache)
        studies, failures = run_studies(results, data, norms, language_model)

        notes = [f"Norms: {norms_file.name}." if norms_file else "No --norms: only the other five predictors are used."]
        if norms and (absent := [scale for scale in RATINGS if scale not in norms.scales]):
            notes.append(f"The norms have no {' or '.join(absent)}, so the fits go without.")
        notes.append(f"RoBERTa log PPL is by {roberta or 'roberta-base as released; the paper fine-tuned it first'}.")
        if "wide_test" not in results.sets:
            notes.append("The results have no wide_test; for more words, evaluate with --splits seen_test wide_test.")
        notes += failures

        heat_maps = {study.test: heat_map(study) for study in studies}
        for study in studies:
            _write_study(folder, study)
            (folder / f"{_PREFIXES[study.test]}predictors.png").write_bytes(heat_maps[study.test])
        gallery = choose_cases(results)
        write_sheet(folder / "gallery.csv", _gallery_sheet(gallery))
        (folder / "findings.md").write_text(findings_markdown(studies), encoding="utf-8")
        plots, photos = {study.test: scatter_plots(study) for study in studies}, thumbnails(data, gallery)
        shown = [f"Results: {results.folder.resolve().name}, on the prepared data {fingerprint}.", *notes]
        page = render_page(results, studies, shown, gallery, heat_maps=heat_maps, scatter_plots=plots, photos=photos)
        (folder / "report.html").write_text(page, encoding="utf-8")
        about = {
            "format_version": FORMAT_VERSION,
            "system": results.report["system"],
            "data": results.report["data"],
            "norms_sha256": hashlib.sha256(norms_file.read_bytes()).hexdigest() if norms_file else None,
            "notes": {"all": notes} | {study.test: study.notes for study in studies},
        }
        (folder / "analysis.json").write_text(json.dumps(about, indent=2) + "\n", encoding="utf-8")
    return studies, notes


def _write_study(folder: Path, study: Study) -> None:
    prefix, unrated = _PREFIXES[study.test], study.words.drop(study.fitted.index).filter(list(RATINGS)).isna()
    write_sheet(folder / f"{prefix}words.csv", study.fitted.reset_index())
    write_sheet(folder / f"{prefix}regression.csv", study.regression)
    left_out = [(word, " ".join(lacks.index[lacks])) for word, lacks in unrated.iterrows()]
    write_sheet(folder / f"{prefix}left_out.csv", pd.DataFrame(left_out, columns=["word", "lacks"]))


def _gallery_sheet(gallery: Mapping[str, list[Record]]) -> pd.DataFrame:
    rows = [
        {"kind": title, **case, "answer": " ".join(word["word"] for word in case.get("words", [])[:1])}
        for title, cases in gallery.items()
        for case in cases
    ]
    columns = ["kind", "split", "photo_id", "caption", "text", "word", "answer", "rank", "log_ppl", "iou_any"]
    return pd.DataFrame(rows, columns=columns)
