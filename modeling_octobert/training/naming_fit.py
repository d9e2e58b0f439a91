"""Fits `Naming` on words of the tuning photos, as if training had never met some of them."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dataset_builder.gova_words import WORD

from ..features.masking import FUNCTION_WORDS
from ..model.naming import INPUTS, TRAITS, Opinions, first_coefficients, inputs_and_signs, set_counts, trait, weigh
from ..model.predictor import EncodedPhoto, Predictor
from .fitting_tools import minimum, watch
from .general_words import UNTRAINED_BIAS

# Users ask about things that the training captions never name, and that are plain to see. The tuning captions have few
# such words, so the fit hides some from the head, and weighs the visible ones more. These settings were chosen on the
# tuning split and the COCO sample's train2017.
HIDDEN_RATE, HIDDEN_COUNT = 0.1, 1000.0  # of nouns for things; it halves for one that training met this often
VISIBLE_WEIGHT, VISIBLE_FROM = 6.0, -6.0  # by the word's share

_OTHERS_HIDDEN = 0.3  # of that rate, for other words
_OTHER_WORD_RATE, _TOKEN_RATE = 0.05, 0.03
_COMMON_WORD_CASES = 12  # about as many are read of any word; they are weighed to stand for the rest
_SHORTLISTS, _TAIL = (96, 160, 64, 96), 96
_PENALTY = 2e-4


class Case(NamedTuple):
    photo: EncodedPhoto
    input_ids: tuple[int, ...]
    column: int
    weight: float


class Shortlists(NamedTuple):
    """For each case some columns: the right one first, the likeliest, and a sample that stands for the rest."""

    opinions: Tensor  # (cases, opinions, columns)
    columns: Tensor
    stands_for: Tensor


def naming_cases(
    predictor: Predictor, rows: Sequence[dict[str, Any]], photos: Sequence[EncodedPhoto]
) -> Iterator[Case]:
    """Behind one mask: the content words and last compounds of boxed phrases, some other words, and some pieces."""
    rng, vocabulary = random.Random(0), predictor.backend.vocabulary
    places: dict[str, list[Any]] = defaultdict(list)
    for photo, row in zip(photos, rows, strict=True):
        for caption in row["captions"]:
            text, boxed = caption["text"], [(p["start"], p["end"]) for p in caption["phrases"] if p["boxes"]]
            ids, mask = predictor.processor.encode(text).input_ids, vocabulary.tokenizer.mask_token_id
            for place in (place for place in range(1, len(ids) - 1) if rng.random() < _TOKEN_RATE):
                if vocabulary.tokenizer.decode([ids[place]]).strip().isalpha():
                    yield Case(photo, (*ids[:place], mask, *ids[place + 1 :]), ids[place], 1)
            spans = []
            for word in (words := list(WORD.finditer(text))):
                inside = any(start <= word.start() < end for start, end in boxed)
                if (inside and word[0].lower() not in FUNCTION_WORDS) or rng.random() < _OTHER_WORD_RATE:
                    spans.append(word.span())
            pairs = ((first.start(), second.end()) for first, second in pairwise(words))
            spans += [pair for pair in pairs if any(start <= pair[0] and pair[1] == end for start, end in boxed)]
            for start, end in spans:
                places[text[start:end].lower()].append((photo, text, start, end))
    for found in places.values():
        kept = rng.sample(found, min(len(found), _COMMON_WORD_CASES + len(found) // 5))
        for photo, text, start, end in kept:
            caption = predictor.processor.encode(f"{text[:start]}<mask>{text[end:]}")
            if (column := vocabulary.column(text[start:end], caption.masks[0])) is not None:
                yield Case(photo, tuple(caption.input_ids), column, len(found) / len(kept))


def shortlists(predictor: Predictor, cases: list[Case]) -> Shortlists:
    """Sorts the cases. With `vision_words`, it also sets the traits of how well each word usually fits."""
    model, parts = predictor.backend.model, []
    naming, generator = model.open_vocabulary.naming, torch.Generator().manual_seed(0)
    sums = torch.zeros_like(naming.traits[:2])
    cases.sort(key=lambda case: len(case.input_ids))

    def take(first: int, arguments: tuple[Opinions, bool]) -> None:
        head, roberta, match, share = opinions = arguments[0]
        right = torch.tensor([case.column for case in cases[first : first + len(head)]], device=head.device)[:, None]
        seen = share.masked_fill(naming.trait("unlisted") > 0, -1e4)
        listed, picks = torch.zeros_like(seen, dtype=torch.bool).scatter_(1, right, True), [right]
        scores = head + naming.trait("bias"), roberta + seen, roberta, seen + naming.trait("prior") / 2
        for score, count in zip(scores, _SHORTLISTS, strict=True):
            picks.append(score.clamp(min=-1e4).masked_fill(listed, -torch.inf).topk(count, dim=1).indices)
            listed.scatter_(1, picks[-1], True)
        tail = torch.randint(listed.shape[1], (len(head), _TAIL), generator=generator).to(head.device)
        columns, stands_for = torch.cat([*picks, tail], dim=1), ~listed.gather(1, tail) * listed.shape[1] / _TAIL
        chosen = torch.stack([opinion.gather(1, columns) for opinion in opinions], dim=1)
        parts.append(Shortlists(chosen, columns, functional.pad(stands_for, (columns.shape[1] - _TAIL, 0), value=1)))
        sums.add_(torch.stack([match.sum(dim=0), share.sum(dim=0)]))

    watch(predictor, cases, naming, take)
    if model.config.vision_words:
        match, share = sums / len(cases)
        naming.traits[TRAITS.index("usual_match") :] = torch.stack([match, share, share * naming.trait("thing")])
    return Shortlists(*map(torch.cat, zip(*parts, strict=True)))


def hide(opinions: Opinions, traits: Tensor, hidden: Tensor) -> Opinions:
    """As if training had never met the hidden words: the head says what RoBERTa does. Changes the traits."""
    log_counts = trait(traits, "log_count")
    tokens = hidden & (log_counts > 0) & (trait(traits, "long") == 0)
    trait(traits, "bias").add_(tokens * (UNTRAINED_BIAS - (2 * log_counts.expm1()).log1p()))
    set_counts(traits, log_counts * ~hidden)
    return opinions._replace(head=opinions.roberta.where(tokens, opinions.head))


def _with_hidden_words(vocabulary: Any, lists: Shortlists, weights: Tensor) -> tuple[Opinions, Tensor, Tensor, Tensor]:
    """Each case comes twice, with its word met and hidden, weighed by the rate. Its other words are hidden by lot.

    Returns the opinions, traits, `stands_for` and weights.
    """
    naming, rows = vocabulary.naming, vocabulary.word_list.column_rows.long()
    rates = HIDDEN_RATE * HIDDEN_COUNT / (HIDDEN_COUNT + naming.trait("log_count").expm1()) * (rows > 0)
    rates = rates * naming.trait("thing").clamp(min=_OTHERS_HIDDEN)
    own = (rates * (naming.trait("log_count") > 0))[lists.columns[:, 0]]
    # The head says "young man" well enough behind two masks, so a compound counts as far as it is rare.
    weights = weights * naming.trait("rare").where(naming.trait("compound") > 0, 1)[lists.columns[:, 0]]
    (again,) = own.nonzero(as_tuple=True)
    cases = torch.cat([torch.arange(len(own), device=own.device), again])
    columns, second = lists.columns[cases], torch.arange(len(cases), device=own.device) >= len(own)
    lots = torch.rand(len(cases), 1024, generator=torch.Generator().manual_seed(0)).to(own.device)
    hidden = lots.gather(1, rows[columns] % 1024) < rates[columns]  # by row, so that a plural goes with its singular
    hidden = hidden.where(rows[columns] != rows[columns[:, :1]], second[:, None])
    traits = naming.traits[:, columns].transpose(0, 1).contiguous()
    opinions = hide(Opinions(*lists.opinions[cases].unbind(dim=1)), traits, hidden)
    return opinions, traits, lists.stands_for[cases], torch.cat([weights * (1 - own), (weights * own)[again]])


def fit_naming(vocabulary: Any, lists: Shortlists, weights: Tensor, vision_words: bool) -> None:
    opinions, traits, stands_for, weights = _with_hidden_words(vocabulary, lists, weights.to(lists.stands_for))
    names, start = INPUTS + TRAITS, first_coefficients().to(traits)
    inputs, signs = inputs_and_signs(opinions, traits, stands_for)
    if vision_words:
        visible = (opinions.share[:, 0] - VISIBLE_FROM).sigmoid()
        weights = weights * (1 + VISIBLE_WEIGHT * visible * (trait(traits, "thing") * trait(traits, "rare"))[:, 0])
    # The bias would tell a word that training left out on purpose from one that is merely rare.
    unused = [name for name in names if name == "bias" or (name.startswith("usual") and not vision_words)]
    start[..., [name in unused for name in names]] = 0
    sample = torch.cat([inputs[::8], traits[::8]], dim=1)[..., :-_TAIL].transpose(0, 1).flatten(1)
    bases = torch.stack(
        [_whitening(sample, [name in left for name in names]) for left in (unused, [*unused, INPUTS[0]])]
    )
    sizes, log_weights = torch.ones_like(start[:, :1, :1]), stands_for.log()
    sizes[1:] = 2  # the signs after the constant one vary less

    def coefficients(change: Tensor) -> Tensor:
        return start + torch.einsum("sec,ecf->sef", sizes * change, bases)

    def loss(change: Tensor) -> Tensor:
        logits = weigh(coefficients(change), inputs, signs, traits) + log_weights
        errors = logits.logsumexp(dim=1) - logits[:, 0]
        return weights @ errors / weights.sum() + _PENALTY * (sizes * change).square().sum()

    vocabulary.naming.coefficients[int(vision_words)] = coefficients(minimum(loss, start, 50))


def _whitening(sample: Tensor, left_out: list[bool]) -> Tensor:
    """Directions in which the (features, N) sample is uncorrelated. None of them moves a feature that is left out."""
    kept = ~torch.tensor(left_out, device=sample.device)
    moments = sample @ sample.T / sample.shape[1] * kept * kept[:, None]
    moments.diagonal().add_(0.05)
    return torch.linalg.inv(torch.linalg.cholesky(moments.double())).to(sample) * kept
