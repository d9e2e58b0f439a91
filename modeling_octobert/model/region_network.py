"""The trained parts of a recipe whose frozen vision tower proposes regions: `compact` and `naive`.

tensors.py explains the letters in shapes. Here each region becomes one object, so V and Q are the same number.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedConfig, RobertaForMaskedLM
from transformers import initialization as init

from .boxes import BOX_FEATURES, box_features, moved, overlap
from .layers import ByteDropout, padding_bias
from .tensors import Embedded, Features, Grounding, Queries

MAX_TOKEN_DISTANCE = 6  # Attention tells the distances between tokens apart up to this one.
SHARE_SCALE = 4  # It brings a probability to the size of the other hints.

_NUM_RELATIONS = 7
# Adam moves the few weights of an attention bias no faster than any others, and they have much further to go.
_BIAS_SPEED = 4
_BOX_SPEED = 0.2  # A region's box is nearly right already, so its correction moves slowly.
_LEAST_STD = 1e-4
_LEAST_AREA = 1e-8
_LEAST_SIDE = 1e-3


class Standardize(nn.Module):
    """Gives each channel a mean of 0 and a spread of 1. A few channels of both towers would dwarf the rest."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(size))
        self.std = nn.Buffer(torch.ones(size))

    def fit(self, samples: Tensor) -> None:
        self.mean.copy_(samples.mean(dim=0))
        self.std.copy_(samples.std(dim=0, correction=0).clamp(min=_LEAST_STD))

    def forward(self, states: Tensor) -> Tensor:
        return (states - self.mean).div_(self.std)


class ZeroLinear(nn.Linear):
    """Starts at zero, so that training begins from the towers' own answer."""

    def reset_parameters(self) -> None:
        init.zeros_(self.weight)
        init.zeros_(self.bias)


def _relations(boxes_cxcywh: Tensor) -> Tensor:
    """(B, V, V, 7): how each box lies to each other one. A shirt lies inside its wearer, and a hat above."""
    own = boxes_cxcywh[:, :, None]
    other = boxes_cxcywh[:, None]
    intersection, own_area, other_area = overlap(own, other)
    union = own_area + other_area - intersection
    areas = torch.stack(torch.broadcast_tensors(own_area, other_area, union), dim=-1)
    shares = intersection[..., None] / areas.clamp(min=_LEAST_AREA)

    own_size = own[..., 2:].clamp(min=_LEAST_SIDE)
    offset = torch.tanh((other[..., :2] - own[..., :2]) / own_size)
    return torch.cat([shares, offset, offset.abs()], dim=-1)


class RegionEmbeddings(nn.Module):
    """Projects regions and tokens to one width, and tells attention how they lie to each other.

    A recipe may add hints, which say how well each region fits each token that is not masked.
    """

    def __init__(self, config: PreTrainedConfig, region_size: int, num_hints: int = 0) -> None:
        super().__init__()
        text_size = config.text_config.hidden_size
        self.region_scale = Standardize(region_size)
        self.text_scale = Standardize(text_size)
        self.dropout = ByteDropout(config.feature_dropout)
        self.region = nn.Linear(region_size, config.hidden_size)
        self.box = nn.Linear(BOX_FEATURES, config.hidden_size)
        self.text = nn.Linear(text_size, config.hidden_size)
        self.word = nn.Linear(text_size, config.hidden_size)
        self.relation_bias = nn.Linear(_NUM_RELATIONS, config.num_attention_heads, bias=False)
        if num_hints:
            self.hint_bias = nn.Linear(num_hints, config.num_attention_heads, bias=False)
        self.distance_bias = nn.Embedding(2 * MAX_TOKEN_DISTANCE + 1, config.num_attention_heads)

    def forward(self, features: Features, text_tower: RobertaForMaskedLM) -> Embedded:
        token_embeddings = text_tower.get_input_embeddings()(features.input_ids)
        regions = self._embed_regions(features)
        text = self._embed_text(features, token_embeddings)
        hints = self._hints(features, token_embeddings)

        # The bias is one square over regions and tokens. It has four blocks, each of (B, heads, queries, keys).
        relations = _relations(features.photo.geometry).to(self.region.weight.dtype)
        regions_to_regions = _BIAS_SPEED * self.relation_bias(relations).permute(0, 3, 1, 2)
        if hints is None:
            regions_to_text = regions_to_regions.new_zeros(*regions_to_regions.shape[:3], text.shape[1])
        else:
            regions_to_text = self.hint_bias(hints).permute(0, 3, 1, 2)
        padding = padding_bias(features.text_mask)
        text_to_text = self._distance_bias(text) + padding
        from_regions = torch.cat([regions_to_regions, regions_to_text + padding], dim=-1)
        from_text = torch.cat([regions_to_text.mT, text_to_text], dim=-1)
        bias = torch.cat([from_regions, from_text], dim=-2)
        return Embedded(torch.cat([regions, text], dim=1), bias, text_to_text, hints=hints)

    def queries(self, embedded: Embedded, visual: Tensor) -> Queries:
        """Each region becomes an object, and keeps the region's attention biases."""
        num_regions = visual.shape[1]
        from_regions = embedded.bias[:, :, :num_regions]
        return Queries(visual, positions=None, self_bias=from_regions[..., :num_regions], cross_bias=from_regions)

    def _embed_regions(self, features: Features) -> Tensor:
        states = self.dropout(self.region_scale(features.photo.states))
        places = box_features(features.photo.geometry).to(self.region.weight.dtype)
        return self.region(states) + self.box(places)

    def _embed_text(self, features: Features, token_embeddings: Tensor) -> Tensor:
        """A token is what RoBERTa makes of it in its sentence, plus what it is by itself."""
        in_sentence = self.dropout(self.text_scale(features.text_states))
        by_itself = self.dropout(functional.layer_norm(token_embeddings, token_embeddings.shape[-1:]))
        return self.text(in_sentence) + self.word(by_itself)

    def _distance_bias(self, text: Tensor) -> Tensor:
        """(heads, T, T), by how far each token stands before or after each other one."""
        positions = torch.arange(text.shape[1], device=text.device)
        distances = (positions - positions[:, None]).clamp(-MAX_TOKEN_DISTANCE, MAX_TOKEN_DISTANCE)
        return _BIAS_SPEED * self.distance_bias(distances + MAX_TOKEN_DISTANCE).permute(2, 0, 1)

    def _hints(self, features: Features, token_embeddings: Tensor) -> Tensor | None:
        """(B, V, T, hints), or None in a model that has none."""
        return None


def with_hints(grounding: Grounding, hints: Tensor, trust: Tensor) -> Grounding:
    """Each token adds the hints, (B, V, T, hints), to its alignment as far as it trusts them, (B, T, hints)."""
    trusted_hints = (hints * trust[:, None]).sum(dim=-1)
    return grounding._replace(alignment_logits=grounding.alignment_logits + trusted_hints)


class RegionHeads(nn.Module):
    """Corrects each region's box, aligns it with the tokens, and names a token by the objects that it points at."""

    vocabulary_layer = "text_tower.lm_head.decoder"

    def __init__(self, config: PreTrainedConfig, region_size: int, num_hints: int = 0, phrases: bool = True) -> None:
        """With `phrases`, a head also says which tokens lie in a noun phrase that has a referent."""
        super().__init__()
        self.config = config
        hidden_size = config.hidden_size
        text_size = config.text_config.hidden_size
        self.box = nn.Sequential(nn.Linear(hidden_size, hidden_size), nn.GELU(), ZeroLinear(hidden_size, 4))
        self.object_key = nn.Linear(hidden_size, hidden_size)
        self.token_query = nn.Linear(hidden_size, hidden_size)
        if num_hints:
            self.hint_gate = ZeroLinear(hidden_size, num_hints)
        self.phrase = nn.Linear(hidden_size, 1) if phrases else None
        self.dropout = ByteDropout(2 * config.feature_dropout)
        self.word = nn.Sequential(
            nn.Linear(2 * hidden_size + region_size + text_size, config.word_head_size),
            nn.GELU(),
            ByteDropout(config.dropout),
            ZeroLinear(config.word_head_size, text_size),
        )

    def ground(self, features: Features, embedded: Embedded, objects: Tensor, text: Tensor) -> Grounding:
        """`objects` is (L, B, Q, hidden), and `text` is (B, T, hidden)."""
        centre, size = features.photo.geometry.chunk(2, dim=-1)
        correction = _BOX_SPEED * self.box(objects).float()
        move, grow = correction.chunk(2, dim=-1)
        boxes = moved(centre, size, move, grow)

        keys = self.object_key(objects)
        queries = self.token_query(text)
        alignment_logits = keys @ queries.mT / text.shape[-1] ** 0.5
        phrase_logits = None if self.phrase is None else self.phrase(text)[..., 0]
        return Grounding(boxes, alignment_logits, phrase_logits=phrase_logits)

    def word_states(
        self,
        embeddings: RegionEmbeddings,
        text_tower: RobertaForMaskedLM,
        features: Features,
        objects: Tensor,
        text: Tensor,
        grounding: Grounding,
        positions: Tensor,
    ) -> Tensor:
        """(N, width): what the vocabulary layer reads of the N tokens at `positions`.

        It is RoBERTa's own state of each token, plus a change that follows from what the token points at.
        """
        attention = grounding.alignment_logits[-1].mT.softmax(dim=-1)  # (B, T, Q)
        attended_region = (attention @ features.photo.states)[positions]
        attended_object = (attention @ objects[-1])[positions]
        roberta_states = features.text_states[positions]

        from_towers = [embeddings.region_scale(attended_region), embeddings.text_scale(roberta_states)]
        from_towers_with_dropout = self.dropout(torch.cat(from_towers, dim=-1))
        change = self.word(torch.cat([text[positions], attended_object, from_towers_with_dropout], dim=-1))
        return self.text_word_states(text_tower, roberta_states + change * embeddings.text_scale.std)

    def text_word_states(self, text_tower: RobertaForMaskedLM, states: Tensor) -> Tensor:
        """RoBERTa's own head, up to its vocabulary layer."""
        head = text_tower.lm_head
        return head.layer_norm(functional.gelu(head.dense(states)))

    def referents(self, features: Features, objects: Tensor, grounding: Grounding) -> tuple[Tensor, Tensor]:
        """The `appearances` and the `attention` of `Evidence`."""
        attention = grounding.alignment_logits[-1].float().mT.log_softmax(dim=-1)
        return self.appearances(features.photo.states), attention

    def appearances(self, regions: Tensor) -> Tensor:
        """The part of each region's state that says what it looks like."""
        raise NotImplementedError
