"""The `evaluate` module."""

from collections.abc import Mapping, Sequence
from typing import Any

import datasets
import evaluate

from .scores import as_boxes, score_case, summarize

_CITATION = """@inproceedings{ma2023world,
  title={World-to-Words: Grounded Open Vocabulary Acquisition through Fast Mapping in Vision-Language Models},
  author={Ma, Ziqiao and Pan, Jiayi and Chai, Joyce},
  booktitle={Proceedings of ACL},
  year={2023}
}"""

_INPUTS = """
Args:
    predictions: for each case {"log_ppl", "rank", "boxes"}: the right word's log perplexity, its rank from 1,
        and the predicted boxes as [x0, y0, x1, y1], which may be none.
    references: for each case {"word", "boxes"}.
Returns:
    cases, log_ppl, hr_at_K, iou_P, acc_P, ghr_at_K_P and log_gppl_P, for K in 1, 5, 10 and P in any, all;
    and per_word, the same for each word.
"""


class GroundedPerplexity(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        boxes = datasets.List(datasets.List(datasets.Value("float64")))
        return evaluate.MetricInfo(
            description="How well a model names a masked word and locates its referent, in one number.",
            citation=_CITATION,
            inputs_description=_INPUTS,
            features=datasets.Features(
                {
                    "predictions": {
                        "log_ppl": datasets.Value("float64"),
                        "rank": datasets.Value("int64"),
                        "boxes": boxes,
                    },
                    "references": {"word": datasets.Value("string"), "boxes": boxes},
                }
            ),
        )

    def add(self, *, prediction: Any = None, reference: Any = None) -> None:
        """Add one case."""
        self.add_batch(predictions=[prediction], references=[reference])

    def add_batch(self, *, predictions: Sequence[Any] = (), references: Sequence[Any] = ()) -> None:
        """Add cases. They are checked here, where a fault can still be named."""
        if len(predictions) != len(references):
            raise ValueError(f"got {len(predictions)} predictions for {len(references)} references")
        pairs = [_checked(index, *pair) for index, pair in enumerate(zip(predictions, references, strict=True))]
        super().add_batch(predictions=[pair[0] for pair in pairs], references=[pair[1] for pair in pairs])

    def _compute(self, predictions: list[dict[str, Any]], references: list[dict[str, Any]]) -> dict[str, Any]:
        return summarize([score_case(*pair) for pair in zip(predictions, references, strict=True)])


def _checked(index: int, prediction: Mapping[str, Any], reference: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
    try:
        case = score_case(prediction, reference)
    except KeyError as error:
        raise ValueError(f"case {index}: the key {error} is missing") from error
    except (TypeError, ValueError) as error:
        raise ValueError(f"case {index}: {error}") from error
    return (
        {"log_ppl": case["log_ppl"], "rank": case["rank"], "boxes": as_boxes(prediction["boxes"]).tolist()},
        {"word": case["word"], "boxes": as_boxes(reference["boxes"]).tolist()},
    )
