"""The `naive` recipe: `compact`'s network and loss, on a vision tower that has never met a word or a box.

With `config.contrastive` it also learns which regions a word matches, from nothing but which photo the word was said
of. That match enters a mask's logits and a token's alignment. docs/recipes.md has the equations.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import Dinov2Config, PreTrainedConfig, RobertaForMaskedLM

from .layers import ByteDropout
from .recipe import DINOV2, Views, WordSample
from .recipe_compact import COMPACT
from .region_network import SHARE_SCALE, RegionEmbeddings, RegionHeads, Standardize, ZeroLinear, with_hints
from .tensors import Embedded, Features, Grounding, MatchVectors
from .tower_dino import NUM_COLOURS, PIXELS, DinoTower, dino_tower, region_size

_NUM_HINTS = 2
_WORD_DROPOUT = 0.25
_WORD_SPEED = 0.5
_COLOUR_WEIGHT = 0.5  # against a channel of DINOv2's


class WordMatcher(nn.Module):
    """Puts words and regions in one space, where their match is a dot product.

    A word's vector is a linear map of RoBERTa's embedding of it. So a word that is seldom heard borrows from the words
    that text uses alike, and the match of every word in the vocabulary costs no more than that of one.
    """

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__()
        self.region_sizes = [config.vision_config.hidden_size, NUM_COLOURS]
        self.token_scale = Standardize(config.text_config.hidden_size)
        self.dropout = ByteDropout(_WORD_DROPOUT if config.feature_dropout else 0)
        self.word = ZeroLinear(config.text_config.hidden_size, sum(self.region_sizes))

    def forward(self, token_embeddings: Tensor, standardized_regions: Tensor) -> MatchVectors:
        words = _WORD_SPEED * self.word(self.dropout(self.token_scale(token_embeddings)))
        return MatchVectors(words, self.region_vectors(standardized_regions))

    def region_vectors(self, standardized_regions: Tensor) -> Tensor:
        looks = standardized_regions[..., : sum(self.region_sizes)]
        state, colours = looks.split(self.region_sizes, dim=-1)
        return functional.normalize(torch.cat([state, _COLOUR_WEIGHT * colours], dim=-1), dim=-1)

    def as_word_state(self, region_vectors: Tensor) -> Tensor:
        """A state whose product with any token's embedding is that token's match, plus the same number for all tokens.

        RoBERTa's vocabulary layer takes just those products. Only the contrastive loss trains the map.
        """
        return _WORD_SPEED * (region_vectors @ self.word.weight.detach()) / self.token_scale.std


class NaiveEmbeddings(RegionEmbeddings):
    """In a contrastive model, the hints are each word's match with the regions."""

    def __init__(self, config: PreTrainedConfig, tower: DinoTower) -> None:
        super().__init__(config, tower.state_size, _NUM_HINTS if config.contrastive else 0)
        self.matcher = WordMatcher(config) if config.contrastive else None
        self.mask_id = -1 if config.mask_token_id is None else config.mask_token_id

    def match_vectors(self, features: Features, token_embeddings: Tensor) -> MatchVectors:
        assert self.matcher is not None
        return self.matcher(token_embeddings, self.region_scale(features.photo.states))

    def _hints(self, features: Features, token_embeddings: Tensor) -> Tensor | None:
        if self.matcher is None:
            return None
        vectors = self.match_vectors(features, token_embeddings)
        is_word = features.input_ids != self.mask_id
        matches = (vectors.regions @ vectors.words.detach().mT) * is_word[:, None]  # (B, V, T)
        above_mean = matches - matches.mean(dim=1, keepdim=True)
        share = SHARE_SCALE * matches.softmax(dim=1)
        return torch.stack([above_mean, share], dim=-1)


class NaiveHeads(RegionHeads):
    def __init__(self, config: PreTrainedConfig) -> None:
        num_hints = _NUM_HINTS if config.contrastive else 0
        # Only boxes can teach where a noun phrase ends, so a model that may have had none makes no such guess.
        super().__init__(config, region_size(config), num_hints, phrases=config.region_head)
        self.evidence_sizes = config.text_config.hidden_size, config.vision_config.hidden_size
        if config.contrastive:
            self.match_gate = ZeroLinear(config.hidden_size, 1)

    def ground(self, features: Features, embedded: Embedded, objects: Tensor, text: Tensor) -> Grounding:
        grounding = super().ground(features, embedded, objects, text)
        if embedded.hints is None:
            return grounding
        return with_hints(grounding, embedded.hints, self.hint_gate(text))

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
        """In a contrastive model, a word's logit gains its match with the photo and with what the token points at."""
        states = super().word_states(embeddings, text_tower, features, objects, text, grounding, positions)
        assert isinstance(embeddings, NaiveEmbeddings)
        if embeddings.matcher is None:
            return states
        regions = embeddings.matcher.region_vectors(embeddings.region_scale(features.photo.states))
        attention = grounding.alignment_logits[-1].mT.softmax(dim=-1)
        whole_photo = regions[:, :1]
        seen = (whole_photo + attention @ regions) / 2  # (B, T, width)
        gate = 1 + self.match_gate(text[positions])
        return states + gate * embeddings.matcher.as_word_state(seen[positions])

    def appearances(self, regions: Tensor) -> Tensor:
        """DINOv2's state."""
        return functional.normalize(regions[..., : self.config.vision_config.hidden_size], dim=-1)


NAIVE = COMPACT._replace(
    sizes=COMPACT.sizes | {"hidden_size": 128, "intermediate_size": 256, "encoder_layers": 1, "num_queries": 24},
    pixels=PIXELS,
    vision_source=DINOV2,
    vision_config=lambda: Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518),
    vision_tower=dino_tower,
    embeddings=NaiveEmbeddings,
    heads=NaiveHeads,
    training=COMPACT.training._replace(
        arguments=COMPACT.training.arguments | {"max_steps": 1500, "learning_rate": 2e-3, "eval_steps": 500}
    ),
    fresh_settings={"word_head_size": 384},
    views=Views(dealt=2, kept=1),
    word_sample=WordSample(common_from=20, stride=48),
)
