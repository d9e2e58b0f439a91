"""The `compact` recipe, and the trained parts that are particular to it."""

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from transformers import OwlViTConfig, PreTrainedConfig, RobertaForMaskedLM
from transformers import initialization as init

from .box_rules import FitRule
from .boxes import BOX_FEATURES, box_features, overlap, to_cxcywh, to_xyxy
from .compact_loss import WEIGHTS, compact_box_losses
from .layers import ByteDropout, LayerStyle, padding_bias
from .owl_tower import OwlTower, region_sizes
from .recipe import Pixels, Recipe, TrainingDefaults
from .tensors import Embedded, Features, Grounding, Queries

MAX_TOKEN_DISTANCE = 6  # attention tells distances apart up to this one
_RELATIONS = 7
_FIRST_TRUST = (0.5, 0.0, 0.0)  # in each hint, so that training begins from OWL-ViT's own choice


def _hint_count(config: PreTrainedConfig) -> int:
    return 3 if config.word_list_size else 2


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


class CompactEmbeddings(nn.Module):
    """Projects regions and tokens to one width, and tells attention how they lie to each other."""

    def __init__(self, config: PreTrainedConfig, tower: OwlTower) -> None:
        super().__init__()
        self.region_sizes = region_sizes(config)
        region_size, text_size = tower.state_size, config.text_config.hidden_size
        self.region_scale = Standardize(region_size)
        self.text_scale = Standardize(text_size)
        self.dropout = ByteDropout(config.feature_dropout)
        self.region = nn.Linear(region_size, config.hidden_size)
        self.box = nn.Linear(BOX_FEATURES, config.hidden_size)
        self.text = nn.Linear(text_size, config.hidden_size)
        self.word = nn.Linear(text_size, config.hidden_size)
        self.relation_bias = nn.Linear(_RELATIONS, config.num_attention_heads, bias=False)
        self.hint_bias = nn.Linear(_hint_count(config), config.num_attention_heads, bias=False)
        self.distance_bias = nn.Embedding(2 * MAX_TOKEN_DISTANCE + 1, config.num_attention_heads)
        if not config.word_list_size:  # format 1: OWL-ViT's embeddings of common tokens. Row 0 stands for every other
            self.concepts = nn.Buffer(torch.zeros(1 + config.num_concepts, self.region_sizes[1]))
            self.concept_of_token = nn.Buffer(torch.zeros(config.text_config.vocab_size, dtype=torch.int32))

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

    def _hints(self, features: Features) -> Tensor:
        if features.matches is None:
            _, classes, shift, scale, _ = features.photo.states.split(self.region_sizes, dim=-1)
            rows = self.concept_of_token[features.input_ids]
            logits = (classes @ functional.embedding(rows, self.concepts).mT + shift) * scale
        else:
            rows, logits = features.matches
        hints = [logits - logits.mean(dim=1, keepdim=True), 4 * logits.softmax(dim=1), 4 * (logits + 2).sigmoid()]
        return torch.stack(hints[: self.hint_bias.in_features], dim=-1) * (rows > 0)[:, None, :, None]


class CompactHeads(nn.Module):
    """Refines each region's box, aligns it with the tokens, and names a token by the objects that it points at."""

    vocabulary_layer = "text_tower.lm_head.decoder"

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__()
        self.config = config
        hidden, text_size = config.hidden_size, config.text_config.hidden_size
        self.evidence_sizes = text_size, region_sizes(config)[1]
        self.box = nn.Sequential(nn.Linear(hidden, hidden), nn.GELU(), ZeroLinear(hidden, 4))
        self.object_key = nn.Linear(hidden, hidden)
        self.token_query = nn.Linear(hidden, hidden)
        self.hint_gate = ZeroLinear(hidden, _hint_count(config))
        self.phrase = nn.Linear(hidden, 1) if config.word_list_size else None
        self.dropout = ByteDropout(2 * config.feature_dropout)
        self.word = nn.Sequential(
            nn.Linear(2 * hidden + sum(region_sizes(config)) + text_size, config.word_head_size),
            nn.GELU(),
            ByteDropout(config.dropout),
            ZeroLinear(config.word_head_size, text_size),
        )

    def ground(self, features: Features, embedded: Embedded, objects: Tensor, text: Tensor) -> Grounding:
        assert embedded.hints is not None
        centre, size = features.photo.geometry.chunk(2, dim=-1)
        move, grow = (0.2 * self.box(objects).float()).chunk(2, dim=-1)
        corners = to_xyxy(torch.cat([centre + move * size, size * grow.clamp(-2, 2).exp()], dim=-1))
        # Cut to the photo, but let the gradient through, so that an edge outside can still be pulled in.
        boxes = to_cxcywh(corners.detach().clamp(0, 1) + (corners - corners.detach()))
        logits = self.object_key(objects) @ self.token_query(text).mT / text.shape[-1] ** 0.5
        trust, phrase_logits = self.hint_gate(text), None
        if self.phrase is not None:
            trust, phrase_logits = trust + trust.new_tensor(_FIRST_TRUST), self.phrase(text)[..., 0]
        return Grounding(boxes, logits + (embedded.hints * trust[:, None]).sum(dim=-1), phrase_logits=phrase_logits)

    def word_states(
        self,
        embeddings: CompactEmbeddings,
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
        """The last two fields of `Evidence`. An object's appearance is OWL-ViT's class embedding."""
        _, classes, *_ = features.photo.states.split(region_sizes(self.config), dim=-1)
        return classes, grounding.alignment_logits[-1].float().mT.log_softmax(dim=-1)


COMPACT = Recipe(
    sizes={"hidden_size": 192, "num_attention_heads": 4, "intermediate_size": 384, "num_queries": 32}
    | {"encoder_layers": 2, "object_decoder_layers": 1, "text_decoder_layers": 1},
    pixels=Pixels(
        512, True, Image.Resampling.BICUBIC, (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
    ),
    vision_source=("google/owlvit-base-patch32", "cbc355fb364588351c5d51c7f74465e8e7ec6f72"),
    vision_config=OwlViTConfig,
    vision_tower=OwlTower,
    text_tower=RobertaForMaskedLM,
    frozen_text=True,
    embeddings=CompactEmbeddings,
    layer_style=LayerStyle(pre_norm=True, activation=functional.gelu, dropout=ByteDropout, inner_dropout=False),
    heads=CompactHeads,
    box_rule=lambda config: FitRule(config.box_threshold, config.box_relative_threshold),
    box_losses=compact_box_losses,
    loss_weights=WEIGHTS,
    training=TrainingDefaults(
        batch_size=64,
        max_device_batch_size=64,
        arguments={"max_steps": 3000, "learning_rate": 1.5e-3, "warmup_steps": 0.05, "lr_scheduler_type": "linear"}
        | {"weight_decay": 0.1, "adam_beta2": 0.98, "max_grad_norm": 1.0, "bf16": "auto"}
        | {"eval_steps": 750, "save_steps": 250},
    ),
    reads_grid=False,
    auto_int8=True,
    fresh_settings={
        "word_list_size": 1,
        "num_concepts": 50_000,
        "num_nouns": 1500,
        "num_proposals": 96,
    },
)
