"""The `compact` recipe, and the trained parts that are particular to it."""

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from transformers import OwlViTConfig, PreTrainedConfig, RobertaForMaskedLM

from octobert_core.box_rules import FitRule

from .layers import ByteDropout, LayerStyle
from .loss_regions import WEIGHTS, compact_box_losses
from .recipe import Pixels, Recipe, TrainingDefaults
from .region_network import SHARE_SCALE, RegionEmbeddings, RegionHeads, with_hints
from .tensors import Embedded, Features, Grounding
from .tower_owl import OwlTower, owl_logits, region_sizes, scoring_part, without_patch_state

_FIRST_TRUST = (0.5, 0.0, 0.0)  # in each hint, so that training begins from OWL-ViT's own choice
_USUAL_FOUND_LOGIT = -2  # about OWL-ViT's logit of a thing that it has found


def _hint_count(config: PreTrainedConfig) -> int:
    return 3 if config.word_list_size else 2


class CompactEmbeddings(RegionEmbeddings):
    """Adds hints: how well OWL-ViT thinks that each region fits each word of the caption."""

    def __init__(self, config: PreTrainedConfig, tower: OwlTower) -> None:
        super().__init__(config, tower.state_size, _hint_count(config))
        self.config = config
        if not config.word_list_size:
            # With no word list, the hints come from OWL-ViT's embeddings of common tokens. Row 0 stands for the rest.
            self.concepts = nn.Buffer(torch.zeros(1 + config.num_concepts, region_sizes(config).class_embedding))
            self.concept_of_token = nn.Buffer(torch.zeros(config.text_config.vocab_size, dtype=torch.int32))

    def _hints(self, features: Features, token_embeddings: Tensor) -> Tensor:
        if features.matches is None:
            rows = self.concept_of_token[features.input_ids]
            known = rows > 0
            regions = scoring_part(features.photo.states, self.config)
            logits = owl_logits(regions, functional.embedding(rows, self.concepts))
        else:
            known = features.matches.known
            logits = features.matches.logits
        above_mean = logits - logits.mean(dim=1, keepdim=True)
        share = SHARE_SCALE * logits.softmax(dim=1)
        sureness = SHARE_SCALE * (logits - _USUAL_FOUND_LOGIT).sigmoid()
        hints = [above_mean, share, sureness][: _hint_count(self.config)]
        return torch.stack(hints, dim=-1) * known[:, None, :, None]


class CompactHeads(RegionHeads):
    def __init__(self, config: PreTrainedConfig) -> None:
        sizes = region_sizes(config)
        super().__init__(config, sum(sizes), _hint_count(config), phrases=bool(config.word_list_size))
        self.evidence_sizes = config.text_config.hidden_size, sizes.class_embedding

    def ground(self, features: Features, embedded: Embedded, objects: Tensor, text: Tensor) -> Grounding:
        assert embedded.hints is not None
        grounding = super().ground(features, embedded, objects, text)
        trust = self.hint_gate(text)
        if self.config.word_list_size:
            trust = trust + trust.new_tensor(_FIRST_TRUST)
        return with_hints(grounding, embedded.hints, trust)

    def appearances(self, regions: Tensor) -> Tensor:
        """OWL-ViT's class embedding."""
        width = region_sizes(self.config).class_embedding
        return without_patch_state(regions, self.config)[..., :width]


def _box_rule(config: PreTrainedConfig) -> FitRule:
    return FitRule(config.box_threshold, config.box_relative_threshold, config.box_max_iou, config.box_plural_factor)


COMPACT = Recipe(
    sizes={
        "hidden_size": 192,
        "num_attention_heads": 4,
        "intermediate_size": 384,
        "num_queries": 32,
        "encoder_layers": 2,
        "object_decoder_layers": 1,
        "text_decoder_layers": 1,
    },
    pixels=Pixels(
        size=640,
        squash=True,
        resample=Image.Resampling.BICUBIC,
        mean=(0.48145466, 0.4578275, 0.40821073),
        std=(0.26862954, 0.26130258, 0.27577711),
    ),
    vision_source=("google/owlvit-base-patch32", "cbc355fb364588351c5d51c7f74465e8e7ec6f72"),
    vision_config=OwlViTConfig,
    vision_tower=OwlTower,
    text_tower=RobertaForMaskedLM,
    frozen_text=True,
    embeddings=CompactEmbeddings,
    layer_style=LayerStyle(pre_norm=True, activation=functional.gelu, dropout=ByteDropout, inner_dropout=False),
    heads=CompactHeads,
    box_rule=_box_rule,
    box_losses=compact_box_losses,
    loss_weights=WEIGHTS,
    training=TrainingDefaults(
        batch_size=64,
        max_device_batch_size=64,
        arguments={
            "max_steps": 3000,
            "learning_rate": 1.5e-3,
            "warmup_steps": 0.05,
            "lr_scheduler_type": "linear",
            "weight_decay": 0.1,
            "adam_beta2": 0.98,
            "max_grad_norm": 1.0,
            "bf16": "auto",
            "eval_steps": 750,
            "save_steps": 250,
        },
    ),
    reads_grid=False,
    auto_int8=True,
    fresh_settings={
        "word_list_size": 1,  # Any size above 0 asks for a word list. Training then sets the true size.
        "num_concepts": 50_000,
        "num_nouns": 1500,
        "num_proposals": 96,  # This keeps the cache small. The shipped model was given all 400 after its training.
        "box_refinement": 0.5,
    },
)
