"""What the model's stages hand to each other. B is the batch, T tokens, V visual tokens, Q objects, L layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers.utils import ModelOutput

IGNORED = -100  # the label of a token that is not predicted


def true_places(chosen: Tensor) -> Tensor:
    """`nonzero`. An export is traced as for several places, and that graph holds for one or none too."""
    places = chosen.nonzero()
    if torch.compiler.is_exporting():
        torch._check(places.shape[0] > 1)
    return places


class PhotoFeatures(NamedTuple):
    """The vision tower's output. It does not depend on the caption, so it can be kept."""

    states: Tensor  # (B, V, width)
    geometry: Tensor  # (B, V, 4) boxes as cx, cy, w, h for regions; (B, V, 2) y and x in 0..1 for grid cells
    mask: Tensor  # (B, V), true where real


def with_whole_photo(whole: Tensor, regions: Tensor, boxes_cxcywh: Tensor) -> PhotoFeatures:
    """The whole photo, with this state of (B, 1, width), comes before the regions."""
    frame = boxes_cxcywh.new_tensor([0.5, 0.5, 1, 1]).expand(boxes_cxcywh.shape[0], 1, 4)
    boxes = torch.cat([frame, boxes_cxcywh], dim=1)
    return PhotoFeatures(torch.cat([whole, regions], dim=1), boxes, boxes.new_ones(boxes.shape[:2], dtype=torch.bool))


def stack_photos(photos: Sequence[PhotoFeatures], device: torch.device) -> PhotoFeatures:
    parts = zip(*photos, strict=True)
    return PhotoFeatures(*(pad_sequence([row[0] for row in part], batch_first=True).to(device) for part in parts))


class Matches(NamedTuple):
    """What the vision tower makes of a caption's own words."""

    rows: Tensor  # (B, T): each token's word in the word list, or 0
    known: Tensor  # (B, T), true where the word is listed or has a hint
    things: Tensor  # (B, T), true where it is a noun for what can be seen
    logits: Tensor  # (B, V, T): how well a region fits it


class AskedWords(NamedTuple):
    """K words that the word list lacks, to be scored at each mask beside the listed ones."""

    owl: Tensor  # (K, width) unit vectors
    siglip: Tensor  # (K, width)
    traits: Tensor  # (traits, K)


class Features(NamedTuple):
    photo: PhotoFeatures
    input_ids: Tensor  # (B, T)
    text_states: Tensor  # (B, T, width)
    text_mask: Tensor  # (B, T), true where real
    matches: Matches | None = None
    surest: Tensor | None = None  # like `photo.states`: of the proposal with each region's box that best knows its name


class Embedded(NamedTuple):
    """The encoder's input, visual tokens first. Biases are added to attention scores, and broadcast over them."""

    states: Tensor  # (B, V + T, hidden)
    bias: Tensor  # (B, heads, V + T, V + T)
    text_bias: Tensor | None  # (B, heads, T, T), for the text decoder
    positions: Tensor | None = None  # like `states`; added to queries and keys, never to values
    hints: Tensor | None = None  # (B, V, T, n): how well the vision tower thinks a region fits a token


class Queries(NamedTuple):
    """The object decoder's input."""

    states: Tensor  # (B, Q, hidden)
    positions: Tensor | None
    self_bias: Tensor | None
    cross_bias: Tensor


class Grounding(NamedTuple):
    """What the heads make of each layer of the object decoder."""

    boxes: Tensor  # (L, B, Q, 4) as cx, cy, w, h in 0..1
    alignment_logits: Tensor  # (L, B, Q, token positions)
    query_embeds: Tensor | None = None  # (L, B, Q, n), unit vectors
    token_embeds: Tensor | None = None  # (B, T, n), unit vectors
    phrase_logits: Tensor | None = None  # (B, T): whether a token lies in a noun phrase that has a referent


class Evidence(NamedTuple):
    """What a word is named by."""

    positions: Tensor  # (B, T), true at the N tokens that are named
    states: Tensor  # (N, width) of the word head
    appearances: Tensor  # (B, Q, width): what each object looks like
    attention: Tensor  # (B, T, Q): the log-probability that a token refers to an object
    siglip: Tensor | None = None  # (B, Q, width): each object's unit embedding; the first is the whole photo's


class MaskEvidence(NamedTuple):
    """The `Evidence` of one caption's M masks."""

    states: Tensor  # (M, width)
    appearances: Tensor  # (Q, width)
    attention: Tensor  # (M, Q)
    log_norms: Tensor  # (M,) of the tokens' logits, without the taught words'
    log_probs: Tensor  # (M, tokens), likewise


class Targets(NamedTuple):
    boxes: Tensor  # (B, G, 4) as cx, cy, w, h in 0..1
    tokens: Tensor  # (B, G, T), true where the token is in a phrase of the box; a padded box has none
    masked: Tensor  # (B, T), true where a word is predicted


class Counts(NamedTuple):
    """What the loss terms are averaged over."""

    words: Tensor
    boxes: Tensor
    phrase_tokens: Tensor


class ForwardOptions(NamedTuple):
    """The keyword arguments of the model's `forward`."""

    photo_features: PhotoFeatures | None = None  # kept outputs of `encode_photos`
    text_states: Tensor | None = None  # and of `encode_text`, to skip that tower
    # With `photo_features`, kept outputs of `look_at`. Taught words that get neither these nor pixels see no looks.
    look_patches: Tensor | None = None
    # And of `encode_for_naming`. With neither these nor pixels, as in training, the sentence alone names a mask.
    siglip_patches: Tensor | None = None
    asked_words: AskedWords | None = None
    word_hints: Tensor | None = None  # (B, T, width): OWL-ViT's embedding of a token's unlisted word, or else zeros
    word_positions: Tensor | None = None  # (B, T): compute logits only where this is true
    # Ascending token ids that hold every label, and the log of how many tokens each stands for. Logits and the word
    # loss then cover these alone: a sampled softmax, for training.
    word_sample: tuple[Tensor, Tensor] | None = None
    target_counts: Tensor | None = None  # what to average the loss over, if this batch is part of a larger one
    output_evidence: bool = False
    output_hidden_states: bool | None = None
    output_attentions: bool | None = None
    return_dict: bool | None = True


@dataclass
class OctoBertOutput(ModelOutput):
    """
    Args:
        loss: the recipe's weighted total, given `labels` or `target_boxes`.
        loss_dict: its terms, unweighted.
        logits: (batch, tokens, vocabulary), or (selected tokens, vocabulary) with `word_positions`. A column for
            each of `config.learned_words` follows the vocabulary's.
        pred_boxes: (batch, objects, 4) as cx, cy, w, h, in 0..1 of the upright photo.
        alignment_logits: (batch, objects, token positions): how well each object fits each token. In `compact` its
            sigmoid estimates the box's IoU with the token's referent. In `paper` it is a softmax over 256
            positions, of which the last is "no object".
        long_word_log_probs: (masks, long words) of a model with a word list. At a mask, the unknown token's logit
            stands for all listed words of several tokens, and this divides it among them.
        sentence_log_probs, photo_gains: (masks, tokens + long words + asked words) of such a model: the two halves of
            the naming equation. A word's log-probability among the English words is their sum.
        region_embeddings: of such a model, what OWL-ViT and SigLIP make of each object.
        place_weights: (batch, tokens, place features) of such a model: what each token says of a box's place.
        presence_logits: (batch, tokens) of a taught model: whether the photo shows what a taught word names. NaN at
            the other tokens.
        match_logits: (batch, objects, tokens) of such a model: OWL-ViT's own logit of each listed word, or else 0.
        layer_outputs: boxes and alignment after each layer of the object decoder.
        evidence: with `output_evidence`, what word learning reads.
        hidden_states: with `output_hidden_states`, the tokens' (batch, tokens, hidden) states before the encoder,
            after it, and after the text decoder.
        object_states: with it too, the objects' (batch, objects, hidden) states.
    """

    loss: Tensor | None = None
    loss_dict: dict[str, Tensor] | None = None
    logits: Tensor | None = None
    pred_boxes: Tensor | None = None
    alignment_logits: Tensor | None = None
    layer_outputs: dict[str, Tensor] | None = None
    evidence: Evidence | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    object_states: Tensor | None = None
    long_word_log_probs: Tensor | None = None
    presence_logits: Tensor | None = None
    match_logits: Tensor | None = None
    sentence_log_probs: Tensor | None = None
    photo_gains: Tensor | None = None
    region_embeddings: dict[str, Tensor] | None = None
    place_weights: Tensor | None = None


def mask_evidence(output: OctoBertOutput, num_tokens: int) -> list[MaskEvidence]:
    positions, states, appearances, attention, _ = output["evidence"]
    counts, logits = positions.sum(dim=1).tolist(), output["logits"][:, :num_tokens].float()
    by_mask = attention[positions], logits.logsumexp(dim=1), logits.log_softmax(dim=1)
    parts = states.split(counts), appearances, *(part.split(counts) for part in by_mask)
    return [MaskEvidence(*(part.float() for part in row)) for row in zip(*parts, strict=True)]
