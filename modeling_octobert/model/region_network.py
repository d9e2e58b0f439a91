"""The trained parts of a recipe whose frozen vision tower proposes regions: `compact` and `naive`."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedConfig, RobertaForMaskedLM
from transformers import initialization as init

from .boxes import BOX_FEATURES, box_features, moved, overlap
from .layers import ByteDropout, padding_bias
from .tensors import Embedded, Features, Grounding, Queries

MAX_TOKEN_DISTANCE = 6  # attention tells distances apart up to this one
_RELATIONS = 7


class Standardize(nn.Module):
    """Fixed mean and spread for each channel. A few channels of both towers dwarf the rest."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(size))
        self.std = nn.Buffer(torch.ones(size))

    def fit(self, samples: Tensor) -> None:
        self.mean.copy_(samples.mean(dim=0))
        self.std.copy_(samples.std(dim=0, correction=0).clamp(min=1e-4))

    def forward(self, states: Tensor) -> Tensor:
        return (states - self.mean).div_(self.std)


class ZeroLinear(nn.Linear):
    """Starts at zero, so that training begins from the towers' own answer."""

    def reset_parameters(self) -> None:
        init.zeros_(self.weight)
        init.zeros_(self.bias)


def _relations(boxes_cxcywh: Tensor) -> Tensor:
    """(B, V, V, 7) for each pair: a shirt lies inside its wearer, a hat above."""
    a, b = boxes_cxcywh[:, :, None], boxes_cxcywh[:, None]
    both, area_a, area_b = overlap(a, b)
    shares = [both / area.clamp(min=1e-8) for area in (area_a, area_b, area_a + area_b - both)]
    offset = torch.tanh((b[..., :2] - a[..., :2]) / a[..., 2:].clamp(min=1e-3))
    return torch.cat([torch.stack(shares, dim=-1), offset, offset.abs()], dim=-1)


class RegionEmbeddings(nn.Module):
    """Projects regions and tokens to one width, and tells attention how they lie to each other."""

    def __init__(self, config: PreTrainedConfig, region_size: int, hints: int = 0) -> None:
        super().__init__()
        text_size = config.text_config.hidden_size
        self.region_scale = Standardize(region_size)
        self.text_scale = Standardize(text_size)
        self.dropout = ByteDropout(config.feature_dropout)
        self.region = nn.Linear(region_size, config.hidden_size)
        self.box = nn.Linear(BOX_FEATURES, config.hidden_size)
        self.text = nn.Linear(text_size, config.hidden_size)
        self.word = nn.Linear(text_size, config.hidden_size)
        self.relation_bias = nn.Linear(_RELATIONS, config.num_attention_heads, bias=False)
        if hints:
            self.hint_bias = nn.Linear(hints, config.num_attention_heads, bias=False)
        self.distance_bias = nn.Embedding(2 * MAX_TOKEN_DISTANCE + 1, config.num_attention_heads)

    def forward(self, features: Features, text_tower: RobertaForMaskedLM) -> Embedded:
        boxes, dtype = features.photo.geometry, self.region.weight.dtype
        regions = self.region(self.dropout(self.region_scale(features.photo.states)))
        regions = regions + self.box(box_features(boxes).to(dtype))
        words = text_tower.get_input_embeddings()(features.input_ids)
        text = self.text(self.dropout(self.text_scale(features.text_states)))
        text = text + self.word(self.dropout(functional.layer_norm(words, words.shape[-1:])))

        places = torch.arange(text.shape[1], device=text.device)
        distances = (places - places[:, None]).clamp(-MAX_TOKEN_DISTANCE, MAX_TOKEN_DISTANCE) + MAX_TOKEN_DISTANCE
        hints = self._hints(features)
        # Adam moves these few weights no faster than the others, and they have much further to go.
        between_regions = 4 * self.relation_bias(_relations(boxes).to(dtype)).permute(0, 3, 1, 2)
        if hints is None:
            across = between_regions.new_zeros(*between_regions.shape[:3], text.shape[1])
        else:
            across = self.hint_bias(hints).permute(0, 3, 1, 2)
        padding = padding_bias(features.text_mask)
        text_bias = 4 * self.distance_bias(distances).permute(2, 0, 1) + padding
        bias = torch.cat(
            [torch.cat([between_regions, across + padding], dim=-1), torch.cat([across.mT, text_bias], dim=-1)], dim=-2
        )
        return Embedded(torch.cat([regions, text], dim=1), bias, text_bias, hints=hints)

    def queries(self, embedded: Embedded, visual: Tensor) -> Queries:
        """Each region becomes an object."""
        count = visual.shape[1]
        return Queries(visual, None, embedded.bias[:, :, :count, :count], embedded.bias[:, :, :count])

    def _hints(self, features: Features) -> Tensor | None:
        """What the vision tower makes of the caption's words, if it knows any."""
        return None


class RegionHeads(nn.Module):
    """Refines each region's box, aligns it with the tokens, and names a token by the objects that it points at."""

    vocabulary_layer = "text_tower.lm_head.decoder"

    def __init__(self, config: PreTrainedConfig, region_size: int, hints: int = 0, phrases: bool = True) -> None:
        super().__init__()
        self.config = config
        hidden, text_size = config.hidden_size, config.text_config.hidden_size
        self.box = nn.Sequential(nn.Linear(hidden, hidden), nn.GELU(), ZeroLinear(hidden, 4))
        self.object_key = nn.Linear(hidden, hidden)
        self.token_query = nn.Linear(hidden, hidden)
        if hints:
            self.hint_gate = ZeroLinear(hidden, hints)
        self.phrase = nn.Linear(hidden, 1) if phrases else None
        self.dropout = ByteDropout(2 * config.feature_dropout)
        self.word = nn.Sequential(
            nn.Linear(2 * hidden + region_size + text_size, config.word_head_size),
            nn.GELU(),
            ByteDropout(config.dropout),
            ZeroLinear(config.word_head_size, text_size),
        )

    def ground(self, features: Features, embedded: Embedded, objects: Tensor, text: Tensor) -> Grounding:
        centre, size = features.photo.geometry.chunk(2, dim=-1)
        move, grow = (0.2 * self.box(objects).float()).chunk(2, dim=-1)
        boxes = moved(centre, size, move, grow)
        logits = self.object_key(objects) @ self.token_query(text).mT / text.shape[-1] ** 0.5
        return Grounding(boxes, logits, phrase_logits=None if self.phrase is None else self.phrase(text)[..., 0])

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
        """Of the tokens at `positions`, for the vocabulary layer."""
        attention = grounding.alignment_logits[-1].mT.softmax(dim=-1)  # (B, T, Q)
        region = embeddings.region_scale((attention @ features.photo.states)[positions])
        roberta = features.text_states[positions]
        raw = self.dropout(torch.cat([region, embeddings.text_scale(roberta)], dim=-1))
        change = self.word(torch.cat([text[positions], (attention @ objects[-1])[positions], raw], dim=-1))
        return self.text_word_states(text_tower, roberta + change * embeddings.text_scale.std)

    def text_word_states(self, text_tower: RobertaForMaskedLM, states: Tensor) -> Tensor:
        head = text_tower.lm_head
        return head.layer_norm(functional.gelu(head.dense(states)))

    def referents(self, features: Features, objects: Tensor, grounding: Grounding) -> tuple[Tensor, Tensor]:
        """The last two fields of `Evidence`."""
        return self.appearances(features.photo.states), grounding.alignment_logits[-1].float().mT.log_softmax(dim=-1)

    def appearances(self, regions: Tensor) -> Tensor:
        raise NotImplementedError
