"""What the report calls each test and column, and what it means, for a reader who has nothing but the page."""

from typing import NamedTuple

from ...evaluation.wide import MIN_PHOTOS
from .columns import LABELS


class Term(NamedTuple):
    label: str
    meaning: str


TESTS = {
    "seen_test": Term("Seen words", "Common words that may occur in the training captions, asked on the test photos."),
    "unseen_test": Term(
        "Unseen words",
        "Words that are kept out of the data's training captions. A system may still have met them elsewhere.",
    ),
    "unseen_test/paper_words": Term("Unseen: the paper's", "Those of the unseen words that the paper holds out."),
    "unseen_test/subset_words": Term(
        "Unseen: the subset's", "Further unseen words, held out since a subset of the photos has few of the paper's."
    ),
    "wide_test": Term(
        "Wide word set",
        f"Every content word that is tied to a box on at least {MIN_PHOTOS} photos outside training, but for the "
        "unseen words. It overlaps the seen words.",
    ),
    "seen_shuffled": Term("Seen, wrong photo", "The seen words' cases, each asked with another photo."),
    "unseen_shuffled": Term("Unseen, wrong photo", "The unseen words' cases, each asked with another photo."),
    "tune": Term("Tuning split", "Cases on training photos that are set aside for choosing settings."),
}

_MEANINGS = {
    "log_gppl_any": "Grounded perplexity, which scores naming and locating at once: log PPL minus the log of IoU Any, "
    "as a fraction. 0 is perfect. It is ∞ if no box ever touched a gold one, or a word had no chance.",
    "log_ppl": "Perplexity, which scores naming: minus the natural log of the probability given to the hidden word, "
    "for each of its tokens. 0 is certainty, 0.69 an even chance, and 4.61 one in a hundred.",
    "iou_any": "Intersection over union, which scores locating: the area that a gold box shares with the system's "
    "closest box, in percent of the area that the two cover. It is the mean over the gold boxes.",
    "familiarity": "How familiar people rate the word.",
    "concreteness": "How far people rate it as something that the senses can perceive.",
    "imageability": "How easily people say that it calls up a mental image.",
    "unigram_log_ppl": "How rare it is: minus the log of its share of the words in the training captions.",
    "roberta_log_ppl": "How hard it is to guess with no photo: its log PPL under a language model that reads the "
    "caption alone.",
    "cooccurring_phrases": "How busy its captions are: their mean number of phrases that have a box.",
    "cooccurring_objects": "How cluttered its photos are: their mean number of annotated boxes.",
    "box_size": "How large its referents are: the mean percentage of the photo that its gold boxes cover.",
}

TERMS = {name: Term(LABELS[name], meaning) for name, meaning in _MEANINGS.items()} | TESTS
TERMS |= {
    "log_gppl_all": Term("log G-PPL All", "The same, with IoU All."),
    "ghr_at_1_all": Term("G-HR@1 All", "Grounded hit rate: the cases that count for both HR@1 and Acc All."),
    "hr_at_1": Term(
        "HR@1",
        "Hit rate: the cases where the hidden word has rank 1. For a word of one token, that means it is the system's "
        "first guess. A word of several tokens only has to beat the other spellings with as many tokens.",
    ),
    "token": Term(
        "Token",
        "A piece of text that a system reads as one unit. A common word is one token, and a rarer one may be several, "
        "as “shirt” and “less”.",
    ),
    "iou_all": Term("IoU All", "The same overlap, of one rectangle around all gold boxes and one around the system's."),
    "acc_all": Term("Acc All", "Accuracy of locating: the cases whose IoU All is at least 50%."),
    "cases": Term("Cases", "The number of questions asked. One with no gold box counts for naming alone."),
    "photos": Term("Photos", "The number of photos that they come from."),
    "fitted": Term("Fitted", "Whether the word is in a regression. Those that are not are in italics."),
    "rated_as": Term("Rated as", "Its spelling in the norms, which are the published or private lists of ratings."),
    "beta": Term("beta", "The standardised coefficient."),
    "beta_low": Term("beta_low", "The lower end of its 95% interval."),
    "beta_high": Term("beta_high", "The upper end."),
    "chi2": Term("chi2", "The likelihood-ratio statistic, against the fit without this predictor."),
    "p": Term("p", "That test's p value, uncorrected. The smaller, the stronger the evidence of an effect."),
    "p_holm": Term("p_holm", "The same after Holm's correction for all rows of the table."),
    "p_robust": Term("p_robust", "A t test's p value with HC3 errors, which allow that some words are noisier."),
    "vif": Term("vif", "The variance inflation factor. Above 5, the other predictors nearly determine this one."),
    "r": Term("r", "The plain correlation of predictor and score."),
    "r_squared": Term("r_squared", "The fraction of the score's variance that all predictors explain."),
    "words": Term("words", "The number of words in this score's fit."),
}
