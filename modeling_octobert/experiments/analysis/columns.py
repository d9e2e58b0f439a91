"""The predictors and outcomes of Ma, Pan and Chai (2023): their names in CSV files, and their labels."""

RATINGS = {"familiarity": "Familiarity", "concreteness": "Concreteness", "imageability": "Imageability"}
PREDICTORS = RATINGS | {
    "unigram_log_ppl": "Unigram log PPL",
    "roberta_log_ppl": "RoBERTa log PPL",
    "cooccurring_phrases": "Co-occurring phrases",
    "cooccurring_objects": "Co-occurring objects",
    "box_size": "Box size",
}
OUTCOMES = {"log_gppl_any": "log G-PPL", "log_ppl": "log PPL", "iou_any": "IoU"}
LABELS = PREDICTORS | OUTCOMES
