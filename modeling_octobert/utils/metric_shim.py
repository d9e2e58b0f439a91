"""Makes `evaluate.load("grounded_perplexity")` work from any folder.

`evaluate` has no plugin hook. When it cannot find a metric on the Hub it falls back on its module cache, so we put
one line there that imports the installed metric. An upgrade therefore never leaves a stale copy.
"""

import contextlib
import os
from pathlib import Path

from transformers.utils import HF_MODULES_CACHE

_SHIM = "from grounded_perplexity import GroundedPerplexity  # noqa: F401\n"


def install_metric_shim() -> None:
    if os.environ.get("OCTOBERT_NO_METRIC_SHIM"):
        return
    cache = Path(HF_MODULES_CACHE).expanduser() / "evaluate_modules" / "metrics"
    file = cache / "evaluate-metric--grounded_perplexity" / ("0" * 64) / "grounded_perplexity.py"
    with contextlib.suppress(OSError):  # a read-only home must not break the import
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            aside = file.with_suffix(f".{os.getpid()}")
            aside.write_text(_SHIM, encoding="utf-8")
            aside.replace(file)
