"""The trained parts that are particular to the `paper` recipe (Ma, Pan and Chai, 2023, section 3)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import RobertaModel

from .boxes import RANKED_BOXES
from .configuration import MAX_TOKENS, OctoBertConfig
from .layers import padding_bias
from .records import Embedded, Features, Grounding, Queries

ALIGNMENT_SIZE = 64
OBJECT_THRESHOLD = 0.7
TOKEN_THRESHOLD = 0.1


def sine_positions(places_yx: Tensor, size: int) -> Tensor:
    """(..., 2) in 0..1 to (..., size): y, then x, each as interleaved sines and cosines."""
    frequencies = 10000 ** -(torch.arange(size // 4, device=places_yx.device) / (size // 4))
    angles = 2 * math.pi * places_yx[..., None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-3)


class PaperEmbeddings(nn.Module):
    def __init__(self, config: OctoBertConfig) -> None:
        super().__init__()
        self.padding_leaks = config.padding_leaks
        self.cell = nn.Linear(config.vision_config.hidden_sizes[-1], config.hidden_size)
        self.text = nn.Linear(config.text_config.hidden_size, config.hidden_size)
        self.text_norm = nn.LayerNorm(config.hidden_size, eps=1e-12)
        self.dropout = nn.Dropout(config.dropout)
        self.query_positions = nn.Embedding(config.num_queries, config.hidden_size)

    def forward(self, features: Features, text_tower: RobertaModel) -> Embedded:
        cells = self.cell(features.photo.states)
        text = self.dropout(self.text_norm(self.text(features.text_states)))
        positions = sine_positions(features.photo.geometry, cells.shape[-1]).to(text.dtype)
        return Embedded(
            states=torch.cat([cells, text], dim=1),
            bias=padding_bias(torch.cat([features.photo.mask, features.text_mask], dim=1)),
            text_bias=None if self.padding_leaks else padding_bias(features.text_mask),
            positions=torch.cat([positions, torch.zeros_like(text)], dim=1),
        )

    def queries(self, embedded: Embedded, visual: Tensor) -> Queries:
        """Objects start empty, and differ only by their learned positions."""
        positions = self.query_positions.weight.expand(len(visual), -1, -1)
        return Queries(torch.zeros_like(positions), positions, None, embedded.bias)


class PaperHeads(nn.Module):
    def __init__(self, config: OctoBertConfig) -> None:
        super().__init__()
        hidden = config.hidden_size
        self.evidence_sizes = hidden, hidden
        self.box = nn.Sequential(
            nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, 4)
        )
        self.position = nn.Linear(hidden, MAX_TOKENS)
        self.query_alignment = nn.Linear(hidden, ALIGNMENT_SIZE)
        self.token_alignment = nn.Linear(hidden, ALIGNMENT_SIZE)
        self.word = nn.Sequential(nn.Linear(hidden, hidden), nn.GELU(), nn.LayerNorm(hidden))
        self.vocabulary = nn.Linear(hidden, config.text_config.vocab_size)

    def ground(self, features: Features, embedded: Embedded, objects: Tensor, text: Tensor) -> Grounding:
        return Grounding(
            boxes=self.box(objects).float().sigmoid(),
            alignment_logits=self.position(objects),
            query_embeds=functional.normalize(self.query_alignment(objects), dim=-1),
            token_embeds=functional.normalize(self.token_alignment(text), dim=-1),
        )

    def word_states(
        self,
        embeddings: PaperEmbeddings,
        text_tower: RobertaModel,
        features: Features,
        objects: Tensor,
        text: Tensor,
        grounding: Grounding,
        positions: Tensor,
    ) -> Tensor:
        """Of the tokens at `positions`, for the vocabulary layer."""
        return self.word(text[positions])

    def vocabulary_layer(self, text_tower: RobertaModel) -> nn.Linear:
        return self.vocabulary

    def referents(self, features: Features, objects: Tensor, grounding: Grounding) -> tuple[Tensor, Tensor]:
        """The last two fields of `Evidence`. An object's look is its state."""
        claims = grounding.alignment_logits[-1].float().log_softmax(dim=-1)[..., : features.input_ids.shape[1]]
        return objects[-1], claims.mT.log_softmax(dim=-1)

    def select(self, boxes_cxcywh: Tensor, alignment_logits: Tensor, tokens: list[int]) -> tuple[Tensor, Tensor]:
        """The objects that these tokens refer to by the paper's rule, best first, and their scores. May be none."""
        probabilities = alignment_logits.float().softmax(dim=-1)
        scores = 1 - probabilities[:, -1]
        named = (probabilities[:, tokens] > TOKEN_THRESHOLD).any(dim=1)
        (kept,) = (named & (scores > OBJECT_THRESHOLD)).nonzero(as_tuple=True)
        kept = kept[scores[kept].argsort(descending=True, stable=True)]
        return kept, scores[kept]

    def rank(self, boxes_cxcywh: Tensor, alignment_logits: Tensor, tokens: list[int]) -> tuple[Tensor, Tensor]:
        """The likeliest objects for any of these tokens, with no threshold, as MDETR ranks them."""
        scores = alignment_logits.float().softmax(dim=-1)[:, tokens].amax(dim=1)
        kept = scores.argsort(descending=True, stable=True)[:RANKED_BOXES]
        return kept, scores[kept]
