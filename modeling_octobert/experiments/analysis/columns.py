"""The predictors and outcomes of Ma, Pan and Chai (2023): their names in CSV files, and their labels."""

RATINGS = {"familiarity": "Familiarity", "concreteness": "Concreteness", "imageability": "Imageability"}
TEXT = {"unigram_log_ppl": "Unigram log PPL", "roberta_log_ppl": "RoBERTa log PPL"}
SCENE = {
    "cooccurring_phrases": "Co-occurring phrases",
    "cooccurring_objects": "Co-occurring objects",
    "box_size": "Box size",
}
PREDICTORS = RATINGS | TEXT | SCENE
OUTCOMES = {"log_gppl_any": "log G-PPL Any", "log_ppl": "log PPL", "iou_any": "IoU Any"}
LABELS = PREDICTORS | OUTCOMES


def is_share(column: str) -> bool:
    """Files hold these from 0 to 1. The page and its pictures show percent, as the benchmark's tables do."""
    return column.startswith(("iou_", "acc_", "hr_", "ghr_", "box_size"))


def lower_is_better(score: str) -> bool:
    return score.startswith("log_")
