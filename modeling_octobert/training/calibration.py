"""The last step of training `compact`: fits `Naming` and `Presence` on the tuning photos, which the steps never saw."""

import logging
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from tqdm.auto import tqdm

from dataset_builder.gova_words import WORD

from ..features.masking import FUNCTION_WORDS
from ..model.naming import TRAITS, Opinions, first_coefficients, weigh
from ..model.predictor import EncodedPhoto, Predictor

logger = logging.getLogger(__name__)

# Users ask about things that the training captions seldom name, and that are plain to see or to guess. So such cases
# weigh up to this much more. The weights were chosen on the tuning split and the COCO sample's train2017.
RARE_COUNT = 10.0
VISIBLE_WEIGHT, VISIBLE_FROM = 25.0, -5.0  # by the word's share
LIKELY_WEIGHT, LIKELY_FROM = 20.0, -11.0  # by that and RoBERTa's log-probability together
PRESENT_SHARE = 0.6  # of what users ask for

_MIN_CASES = 500
_OTHER_WORD_RATE, _TOKEN_RATE = 0.05, 0.03
_COMMON_WORD_CASES = 12  # about as many are read of any word; they are weighed to stand for the rest
_SHORTLIST, _TAIL = 96, 128
_USUAL_SHARE = -9.0
_PENALTY = 2e-4
_ALIKE = 0.45  # the cosine of centred embeddings from which a noun may be another name for what a photo has


class _Case(NamedTuple):
    photo: EncodedPhoto
    input_ids: tuple[int, ...]
    column: int
    weight: float


class Shortlists(NamedTuple):
    """For each case some columns: the right one first, the likeliest, and a sample that stands for the rest."""

    inputs: Tensor
    signs: Tensor
    columns: Tensor
    log_weights: Tensor


def calibrate(predictor: Predictor, rows: Sequence[dict[str, Any]]) -> None:
    model = predictor.backend.model.eval()
    photos = [predictor.encode_photo(row["image"]["bytes"], (row["width"], row["height"])) for row in rows]
    cases = list(naming_cases(predictor, rows, photos))
    if len(cases) < _MIN_CASES:
        logger.warning("The tuning split has too few words to calibrate on, so `present` will be null")
        return
    wanted = model.config.vision_words
    for vision_words in dict.fromkeys([False, wanted]):
        model.config.vision_words = vision_words
        lists = shortlists(predictor, cases)
        fit_naming(model.open_vocabulary.naming, lists, torch.tensor([case.weight for case in cases]), vision_words)
    if wanted:
        fit_presence(predictor, rows, photos)


def naming_cases(
    predictor: Predictor, rows: Sequence[dict[str, Any]], photos: Sequence[EncodedPhoto]
) -> Iterator[_Case]:
    """Each content word of a phrase, and some others, behind one mask. Also some tokens, whatever they are."""
    rng, vocabulary = random.Random(0), predictor.backend.vocabulary
    places: dict[str, list[Any]] = defaultdict(list)
    for photo, row in zip(photos, rows, strict=True):
        for caption in row["captions"]:
            ids = predictor.processor.encode(caption["text"]).input_ids
            for place in (place for place in range(1, len(ids) - 1) if rng.random() < _TOKEN_RATE):
                yield _Case(photo, (*ids[:place], vocabulary.tokenizer.mask_token_id, *ids[place + 1 :]), ids[place], 1)
            for word in WORD.finditer(caption["text"]):
                inside = any(p["boxes"] and p["start"] <= word.start() < p["end"] for p in caption["phrases"])
                if (inside and word[0].lower() not in FUNCTION_WORDS) or rng.random() < _OTHER_WORD_RATE:
                    places[word[0].lower()].append((photo, word))
    for found in places.values():
        kept = rng.sample(found, min(len(found), _COMMON_WORD_CASES + len(found) // 5))
        for photo, word in kept:
            caption = predictor.processor.encode(f"{word.string[: word.start()]}<mask>{word.string[word.end() :]}")
            if (column := vocabulary.column(word[0], caption.masks[0])) is not None:
                yield _Case(photo, tuple(caption.input_ids), column, len(found) / len(kept))


def _watch(predictor: Predictor, passes: Sequence[Any], part: Any, take: Callable[[int, Any], None]) -> None:
    """Hands the part's inputs to `take`, with the place of their batch's first pass."""
    size, first = predictor.backend.batch_size, 0
    with part.register_forward_pre_hook(lambda _, inputs: take(first, inputs)):
        for first in tqdm(range(0, len(passes), size), desc="Calibrating", unit="batch"):
            batch = passes[first : first + size]
            predictor.backend.read([one[0].features for one in batch], [one[1] for one in batch])


def shortlists(predictor: Predictor, cases: list[_Case]) -> Shortlists:
    """Sorts the cases. With `vision_words`, it also sets the traits of how well each word usually fits."""
    model, parts, sums = predictor.backend.model, [], list[Tensor]()
    naming, generator = model.open_vocabulary.naming, torch.Generator().manual_seed(0)
    cases.sort(key=lambda case: len(case.input_ids))

    def take(first: int, arguments: tuple[Opinions, bool]) -> None:
        opinions = arguments[0]
        inputs, signs = naming.inputs(opinions)
        right = torch.tensor([case.column for case in cases[first : first + len(signs)]], device=signs.device)[:, None]
        seen = opinions.share.where(opinions.share < 0, -torch.inf)
        listed, picks = torch.zeros_like(seen, dtype=torch.bool).scatter_(1, right, True), [right]
        for score in (opinions.head + naming.trait("bias"), opinions.roberta + seen, opinions.roberta, seen):
            picks.append(score.clamp(min=-1e4).masked_fill(listed, -torch.inf).topk(_SHORTLIST, dim=1).indices)
            listed.scatter_(1, picks[-1], True)
        tail = torch.randint(listed.shape[1], (len(signs), _TAIL), generator=generator).to(signs.device)
        columns, stands_for = (
            torch.cat([*picks, tail], dim=1),
            (~listed.gather(1, tail) * listed.shape[1] / _TAIL).log(),
        )
        log_weights = functional.pad(stands_for, (columns.shape[1] - _TAIL, 0))
        parts.append(Shortlists(inputs.take_along_dim(columns[:, None], dim=2), signs, columns, log_weights))
        sums.append(inputs[:, 2:].sum(dim=0) + (sums.pop() if sums else 0))

    _watch(predictor, cases, naming, take)
    if model.config.vision_words:
        naming.traits[:, TRAITS.index("usual_match") :] = sums[0].T / len(cases)
    return Shortlists(*map(torch.cat, zip(*parts, strict=True)))


def fit_naming(naming: Any, lists: Shortlists, weights: Tensor, vision_words: bool) -> None:
    traits, start = naming.traits[lists.columns], first_coefficients().to(lists.signs)
    if not vision_words:
        start[..., [name.startswith("usual") for name in [*Opinions._fields, "", *TRAITS]]] = 0
        traits[..., TRAITS.index("usual_match") :] = 0
    right = dict(zip(TRAITS, traits[:, 0].T, strict=True))
    rare = right["thing"] * RARE_COUNT / (RARE_COUNT + right["log_count"].expm1())
    opinions = Opinions(*lists.inputs[:, :4, 0].T)
    share = opinions.share if vision_words else torch.full_like(rare, _USUAL_SHARE)
    visible, likely = (share - VISIBLE_FROM).sigmoid(), (share + opinions.roberta - LIKELY_FROM).sigmoid()
    weights = weights.to(rare) * (1 + rare * (VISIBLE_WEIGHT * visible + LIKELY_WEIGHT * likely))
    spread = torch.cat([lists.inputs.std(dim=(0, 2)), traits.std(dim=(0, 1))]).clamp(min=1)

    def loss(change: Tensor) -> Tensor:
        logits = weigh(start + change / spread, lists.inputs, lists.signs, traits) + lists.log_weights
        return weights @ (logits.logsumexp(dim=1) - logits[:, 0]) / weights.sum() + _PENALTY * change.square().sum()

    naming.coefficients[int(vision_words)] = start + _minimum(loss, start, 80) / spread


def fit_presence(predictor: Predictor, rows: Sequence[dict[str, Any]], photos: Sequence[EncodedPhoto]) -> None:
    """Each boxed phrase is asked alone, of its own photo and of another, whose captions have nothing like its noun."""
    vocabulary, rng = predictor.backend.model.open_vocabulary, random.Random(0)
    words, presence = vocabulary.word_list, vocabulary.presence
    best = torch.stack([vocabulary.best_logits(photo.features.states.to(words.things.device)) for photo in photos])
    presence.usual.copy_(torch.stack([best.kthvalue(1 + int(q * len(best)), dim=0).values for q in (0.1, 0.5)], dim=1))
    centre = words.embeddings.of(slice(None)).mean(dim=0)

    def nouns(text: str) -> Tensor:
        found = words.find(torch.tensor([predictor.processor.encode(text).input_ids], device=centre.device))[0]
        return functional.normalize(words.embeddings.of(found[found > 0]) - centre, dim=1)

    said = [torch.cat([nouns(caption["text"]) for caption in row["captions"]]) for row in rows]
    asks = []
    for photo, row in zip(photos, rows, strict=True):
        phrases = {
            c["text"][p["start"] : p["end"]].lower() for c in row["captions"] for p in c["phrases"] if p["boxes"]
        }
        for phrase in sorted(phrases):
            caption, noun = predictor.processor.encode(phrase), nouns(phrase)[-1:]
            others = (place for place in rng.sample(range(len(rows)), min(20, len(rows))))
            other = next((place for place in others if not (said[place] @ noun.T > _ALIKE).any()), None)
            if len(noun) and other is not None:
                ids, last = tuple(caption.input_ids), caption.positions(0, len(phrase))[-1]
                asks += [(photo, ids, last, True), (photos[other], ids, last, False)]
    asks.sort(key=lambda ask: len(ask[1]))
    found = []

    def take(first: int, arguments: Any) -> None:
        for ask, rows, inputs in zip(asks[first:], arguments[0].rows, presence.inputs(*arguments), strict=False):
            if rows[ask[2]]:
                found.append((inputs[ask[2]], ask[3]))

    _watch(predictor, asks, presence, take)
    if len(found) < _MIN_CASES:
        return
    inputs, labels = torch.stack([pair[0] for pair in found]), presence.weights.new_tensor([pair[1] for pair in found])
    weights = labels * PRESENT_SHARE + (1 - labels) * (1 - PRESENT_SHARE)

    def loss(change: Tensor) -> Tensor:
        return (
            functional.binary_cross_entropy_with_logits(inputs @ change, labels, weights)
            + _PENALTY * change[1:].square().sum()
        )

    presence.weights.copy_(_minimum(loss, presence.weights, 100))


@torch.enable_grad()
def _minimum(loss: Callable[[Tensor], Tensor], like: Tensor, iterations: int) -> Tensor:
    values = torch.zeros_like(like, requires_grad=True)
    optimizer = torch.optim.LBFGS([values], max_iter=iterations, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimizer.zero_grad()
        (value := loss(values)).backward()
        return value

    optimizer.step(step)
    return values.detach()
