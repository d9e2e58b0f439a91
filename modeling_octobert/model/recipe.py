"""What a recipe names. `compact.py` and `paper.py` each end in one, and `configuration.py` lists them."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from PIL import Image
from torch import Tensor

from .box_rules import BoxRule
from .layers import LayerStyle

ROBERTA = ("FacebookAI/roberta-base", "e2da8e2f811d1448a5b465c236feacd80ffbac7b")


class Pixels(NamedTuple):
    size: int
    squash: bool  # to a square; otherwise the short side gets the size
    resample: Image.Resampling
    mean: tuple[float, ...]
    std: tuple[float, ...]


class TrainingDefaults(NamedTuple):
    batch_size: int  # over all processes and accumulation
    max_device_batch_size: int
    arguments: dict[str, Any]  # for TrainingArguments; "bf16": "auto" means where the device is faster with it


class Recipe(NamedTuple):
    """Parts are built from the model's config."""

    sizes: dict[str, int]  # the config's defaults
    pixels: Pixels
    vision_source: tuple[str, str]  # Hub id and revision
    vision_config: Callable[[], Any]
    vision_tower: Callable[[Any], Any]
    text_tower: Callable[[Any], Any]  # from `text_config`
    frozen_text: bool  # then both towers' outputs can be cached, and checkpoints are thin
    embeddings: Callable[[Any, Any], Any]  # also given the vision tower
    layer_style: LayerStyle
    heads: Callable[[Any], Any]
    box_rule: Callable[[Any], BoxRule]
    box_losses: Callable[..., dict[str, Tensor]]
    loss_weights: dict[str, float]
    training: TrainingDefaults
    reads_grid: bool  # hundreds of cells, of any number, for each caption; otherwise a fixed few regions
    auto_int8: bool  # its cost in accuracy is known, so that precision "auto" may take it
    fresh_settings: Mapping[str, Any] = MappingProxyType({})  # of a model that training starts, not of a stored one
