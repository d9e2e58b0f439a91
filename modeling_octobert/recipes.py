"""The parts that each recipe puts into the model's stages."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn import functional
from transformers import RobertaForMaskedLM, RobertaModel

from .compact import CompactEmbeddings, CompactHeads
from .compact_loss import WEIGHTS as COMPACT_WEIGHTS
from .compact_loss import compact_box_losses
from .configuration import OctoBertConfig
from .layers import ByteDropout, LayerStyle
from .owl_tower import OwlTower
from .paper import PaperEmbeddings, PaperHeads
from .paper_loss import WEIGHTS as PAPER_WEIGHTS
from .paper_loss import paper_box_losses
from .records import Counts, Features, Grounding, Targets
from .resnet_tower import ResNetTower


class Parts(NamedTuple):
    text_tower: Callable[[Any], Any]
    vision_tower: Callable[[OctoBertConfig], Any]
    frozen: tuple[str, ...]
    thin: bool  # whether checkpoints may leave the towers out
    embeddings: Callable[[OctoBertConfig], Any]
    layer_style: LayerStyle
    heads: Callable[[OctoBertConfig], Any]
    box_losses: Callable[[OctoBertConfig, Features, Grounding, Targets, Counts], dict[str, Tensor]]
    loss_weights: dict[str, float]


PARTS = {
    "compact": Parts(
        text_tower=RobertaForMaskedLM,
        vision_tower=OwlTower,
        frozen=("text_tower", "vision_tower"),
        thin=True,
        embeddings=CompactEmbeddings,
        layer_style=LayerStyle(pre_norm=True, activation=functional.gelu, dropout=ByteDropout, inner_dropout=False),
        heads=CompactHeads,
        box_losses=compact_box_losses,
        loss_weights=COMPACT_WEIGHTS,
    ),
    "paper": Parts(
        text_tower=lambda config: RobertaModel(config, add_pooling_layer=False),
        vision_tower=ResNetTower,
        frozen=("vision_tower",),
        thin=False,
        embeddings=PaperEmbeddings,
        layer_style=LayerStyle(pre_norm=False, activation=functional.relu, dropout=nn.Dropout, inner_dropout=True),
        heads=PaperHeads,
        box_losses=paper_box_losses,
        loss_weights=PAPER_WEIGHTS,
    ),
}
