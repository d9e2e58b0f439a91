"""What each precision costs against exact float32."""

import os
from unittest.mock import patch

from modeling_octobert.evaluation.results import read_results

from .measuring import AVX2_ONLY, OCTOBERT, Setting, cost, table


def accuracy(setting: Setting) -> str:
    """Nothing is timed here. The results stay in the work folder, so this part resumes."""
    scores = {}
    for precision, caps in (("float32", {}), ("bfloat16", {}), ("int8", {}), ("int8", AVX2_ONLY)):
        name = f"{precision} with AVX2 only" if caps else precision
        if not (folder := setting.work / name).joinpath("scores.json").exists():
            flags = ["--splits", "seen_test", "phrases", "--precision", precision]
            with patch.dict(os.environ, caps):
                cost(*OCTOBERT, "evaluate", "--data", setting.data, "--output", folder, *flags)
        found = read_results(folder).report["scores"]
        scores[name] = found["seen_test"]["log_gppl_all"], 100 * found["phrases"]["recall_at_1_any_box"]
    exact = scores["float32"]
    return "The shipped model on val + test. The target is to lose at most 0.02 and 0.5 points.\n\n" + table(
        ["Towers", "Seen log G-PPL", "Change", "Recall@1", "Change"],
        [
            [name, f"{loss:.3f}", f"{loss - exact[0]:+.3f}", f"{recall:.2f}", f"{recall - exact[1]:+.2f}"]
            for name, (loss, recall) in scores.items()
        ],
    )
