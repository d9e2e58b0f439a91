"""Where the time of an answer goes."""

import time
from collections import defaultdict
from collections.abc import Callable
from statistics import median
from typing import Any

from transformers import pipeline

from .cases import rows_by_photo
from .measuring import Setting, seconds, table

_PHOTOS = 30
_WHOLE = "All"


def stages(setting: Setting) -> str:
    ours = pipeline("grounded-fill-mask")
    backend, model = ours.predictor.backend, ours.model
    spent: dict[str, float] = {}
    watched = {
        "Reading the row, and resizing its photo": (ours.predictor, "_open"),
        "Normalising the pixels": (backend, "pixels"),
        "OWL-ViT": (backend.vision_tower, "patches"),
        "Choosing regions": (backend.vision_tower, "regions"),
        "RoBERTa": (backend, "encode_text"),
        "Our layers, and the vocabulary's logits": (type(model), "forward"),
    }

    def clocked(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments, **options)
            spent[stage] += time.perf_counter() - start
            return result

        return call

    for stage, (owner, name) in watched.items():
        setattr(owner, name, clocked(stage, getattr(owner, name)))
    times: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for rows in rows_by_photo(setting)[:_PHOTOS]:
        for place, row in enumerate(rows):
            spent.update(dict.fromkeys(watched, 0.0))
            whole = seconds(ours, row)
            for stage, taken in (spent | {"The rest": whole - sum(spent.values()), _WHOLE: whole}).items():
                times[stage][place > 0].append(taken)
    return f"Medians in milliseconds, in {backend.precision}.\n\n" + table(
        ["", "A new photo", "A further caption"],
        [[stage, *(f"{1000 * median(taken):.1f}" for taken in both)] for stage, both in times.items()],
    )
