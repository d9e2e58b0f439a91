"""Uses OWL-ViT's knowledge of the listed words to choose regions, name masks, and tell absence."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedConfig

from .boxes import iou
from .naming import Naming, Opinions
from .owl_tower import REGION_MAX_IOU, region_sizes
from .tensors import Features, Matches, PhotoFeatures, true_places
from .word_list import MAX_WORD_TOKENS, WordList

_RANK_COST = 0.002  # a proposal replaces a region if a word gives it this much of its softmax for each rank between
_POINTED_REGIONS = 8
_PRESENCE_INPUTS = 7
_NOUN_PULL = 0.8  # the steps see only Flickr's things, and leave too little trust in OWL-ViT for others


class Named(NamedTuple):
    logits: Tensor  # (N, tokens); the unknown token's stands for all the long words
    long_log_probs: Tensor  # (masks, long words), among themselves
    alignment_logits: Tensor  # (B, Q, T)
    presence_logits: Tensor  # (B, T), NaN where it cannot tell


class Presence(nn.Module):
    """Logistic, on how well a word's best region fits it, and how well one does in the usual photo."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.usual = nn.Buffer(torch.zeros(rows, 2))  # a word's best logit in training photos: a low and a middle one
        self.weights = nn.Buffer(torch.zeros(_PRESENCE_INPUTS))  # all 0 unless they have been fitted

    def inputs(self, matches: Matches, alignment_logits: Tensor, things: Tensor) -> Tensor:
        best, pointed = (
            matches.logits.amax(dim=1),
            (matches.logits + alignment_logits.log_softmax(dim=1)).logsumexp(dim=1),
        )
        own = [torch.ones_like(best), best, pointed, alignment_logits.amax(dim=1), things[matches.rows].float()]
        return torch.cat([torch.stack(own, dim=-1), self.usual[matches.rows]], dim=-1).float()

    def forward(self, matches: Matches, alignment_logits: Tensor, things: Tensor) -> Tensor:
        logits = self.inputs(matches, alignment_logits, things) @ self.weights.float()
        return logits.where((matches.rows > 0) & self.weights.any(), torch.nan)


class OpenVocabulary(nn.Module):
    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__()
        self.config = config
        self.word_list = WordList(config)
        self.naming = Naming(len(self.word_list.column_rows))
        self.presence = Presence(len(self.word_list.things))

    def choose_regions(self, features: Features) -> Features:
        """The proposals come best first. Those that a noun of the caption fits best move up."""
        rows = self.word_list.find(features.input_ids) * self.config.vision_words
        logits = self._match(features.photo.states, rows)
        asked = (logits.softmax(dim=1) * self.word_list.things[rows][:, None]).amax(dim=2)
        priority = asked - _RANK_COST * torch.arange(asked.shape[1], device=asked.device)
        priority[:, 0] = 2  # the whole photo
        picks = priority.topk(1 + self.config.num_queries, dim=1).indices.sort(dim=1).values
        batch = torch.arange(len(picks), device=picks.device)[:, None]
        photo = PhotoFeatures(*(part[batch, picks] for part in features.photo))
        states, boxes, _ = features.photo
        alike = iou(photo.geometry[:, :, None], boxes[:, None]) > REGION_MAX_IOU
        surest = states[:, None, :, -1].masked_fill(~alike, -torch.inf).argmax(dim=2).where(alike.any(dim=2), picks)
        return features._replace(photo=photo, matches=Matches(rows, logits[batch, picks]), surest=states[batch, surest])

    def token_bias(self) -> Tensor:
        """How much likelier training made each token than RoBERTa finds it. The head need not learn that."""
        return self.naming.trait("bias")[: self.config.text_config.vocab_size]

    def forward(self, features: Features, positions: Tensor, head: Tensor, roberta: Tensor, alignment: Tensor) -> Named:
        """`head` and `roberta` are the tokens' logits at `positions`."""
        assert features.matches is not None and features.surest is not None
        masks = positions & (features.input_ids == self.config.mask_token_id)
        named, tokens, alignment = true_places(masks[positions])[:, 0], head.shape[1], alignment.float()
        captions, places = positions.nonzero()[named].unbind(dim=1)
        states, at_masks = features.surest[captions], alignment.mT[captions, places]
        logits = head.float() + self.token_bias()
        opinions = self._opinions(logits[named], roberta[named].float(), states, at_masks.log_softmax(dim=1))
        log_probs = self.naming(opinions, self.config.vision_words).log_softmax(dim=1)

        # A mask points, and is present, as its likeliest word would, and that word pulls as far as it is likely.
        sureness, columns = log_probs.masked_fill(self.word_list.column_rows == 0, -torch.inf).max(dim=1)
        rows = self.word_list.column_rows[columns].long() * self.config.vision_words
        fits, where = self._match(states, rows[:, None])[..., 0].float(), (captions, places)
        word_rows, word_logits = features.matches
        said = Matches(word_rows.index_put(where, rows), word_logits.float().mT.index_put(where, fits).mT)
        trust = torch.ones_like(alignment[:, 0]).index_put(where, sureness.exp()) * self.word_list.things[said.rows]
        pull = _NOUN_PULL * said.logits * trust[:, None]
        alignment = alignment + pull - (alignment.log_softmax(dim=1) + pull).logsumexp(dim=1, keepdim=True)

        short, long = log_probs.tensor_split([tokens], dim=1)
        unknown, pooled = self.config.unk_token_id, long.logsumexp(dim=1, keepdim=True).clamp(min=-1e4)
        short = torch.cat([short[:, :unknown], pooled, short[:, unknown + 1 :]], dim=1)
        short = self._spelled(short, long, captions * (masks.shape[1] + 1) + places)
        # At the head's own level, since the lexicon's rows are fitted against it.
        logits = logits.index_put((named,), short.log_softmax(dim=1) + logits[named].logsumexp(dim=1, keepdim=True))
        return Named(logits, long.log_softmax(dim=1), alignment, self.presence(said, alignment, self.word_list.things))

    def best_logits(self, states: Tensor) -> Tensor:
        """For each listed word, of one photo's proposals."""
        _, classes, shift, scale, _ = states[0].split(region_sizes(self.config), dim=-1)
        return ((self.word_list.embeddings(classes) + shift) * scale).amax(dim=0)

    def _match(self, states: Tensor, rows: Tensor) -> Tensor:
        """(B, V, words), as OWL-ViT scores a query; 0 for row 0."""
        _, classes, shift, scale, _ = states.split(region_sizes(self.config), dim=-1)
        return (classes @ self.word_list.embeddings.of(rows).to(classes.dtype).mT + shift) * scale * (rows > 0)[:, None]

    def _opinions(self, familiar: Tensor, roberta: Tensor, states: Tensor, attention: Tensor) -> Opinions:
        words = self.word_list
        head = words.fill_long(familiar.log_softmax(dim=1) - self.token_bias())
        match = share = torch.zeros_like(head)
        if self.config.vision_words:
            weights, places = attention.detach().topk(min(_POINTED_REGIONS, attention.shape[1]), dim=1)
            pointed = states.gather(1, places[..., None].expand(-1, -1, states.shape[2]))
            _, classes, shift, scale, _ = pointed.split(region_sizes(self.config), dim=-1)
            logits = (words.embeddings(classes).float() + shift) * scale  # (masks, regions, rows)
            top, weights = logits.amax(dim=2, keepdim=True), weights.log_softmax(dim=1)[..., None]
            odds, level = (logits - top).exp_(), (weights + top).amax(dim=1, keepdim=True)
            both = torch.cat([(weights + top - level).exp(), weights.exp() / odds.sum(dim=2, keepdim=True)], dim=2)
            both = (both.mT @ odds + 1e-12).log() + functional.pad(level, (0, 0, 0, 1))
            match, share = (one.index_select(1, words.column_rows) * (words.column_rows > 0) for one in both.unbind(1))
        return Opinions(head, words.fill_long(roberta.log_softmax(dim=1)), match, share)

    def _spelled(self, log_probs: Tensor, long: Tensor, places: Tensor) -> Tensor:
        """As likely as not, N masks in a row spell one long word of N tokens. So the photo speaks for its pieces.

        `places` are the masks', and follow each other only within a row of masks.
        """
        spellings, order = self.word_list.long_words, torch.arange(places.shape[0], device=places.device)
        if not len(spellings):
            return log_probs
        together = ((places - order)[:, None] == places - order).long()
        lengths, offsets = together.sum(dim=1), (together * (order < order[:, None])).sum(dim=1)
        runs = true_places((lengths > 1) & (lengths <= MAX_WORD_TOKENS))[:, 0]
        lengths, own = lengths[runs, None], log_probs[runs]
        pieces = spellings.T[offsets[runs]].long()
        fitting = (spellings.T[lengths[:, 0] - 1] >= 0) & (
            (spellings.T[lengths[:, 0].clamp(max=MAX_WORD_TOKENS - 1)] < 0) | (lengths == MAX_WORD_TOKENS)
        )
        pieces = pieces.clamp(min=0)
        scores = together[runs][:, runs].float() @ (0.5 * own.gather(1, pieces) + long[runs] / lengths)
        shares = scores.masked_fill(~fitting, -1e30).softmax(dim=1) * fitting
        spelled = torch.zeros_like(own).scatter_add(1, pieces, shares)
        return log_probs.index_put((runs,), torch.logaddexp(own, (spelled + 1e-30).log()))
