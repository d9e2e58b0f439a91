"""Runs a model through copies of its costly parts in 16 or 8 bits."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor, nn

from octobert_core.backend import Extras, Pass, Reading

from ..model.modeling import OctoBertForGroundedMaskedLM
from ..model.processing import OctoBertProcessor
from ..model.recipe import Part
from ..model.torch_backend import KeptPhoto, TorchBackend
from ..model.tower_siglip import SiglipTower
from ..model.tower_text_sides import TextSides
from .onnx_layers import OnnxLinear, rows_by_length
from .precision import Module, choose_precision, lowered, with_parts
from .threads import one_torch_thread

WORD_TABLES = ("open_vocabulary.word_list.owl", "open_vocabulary.word_list.siglip")

_FEW_CAPTIONS = 2  # For so few, PyTorch's steps are too small to share among threads.


class _FastTextSides(TextSides):
    """OWL-ViT's text half is small, and keeps float32."""

    precision: str

    def _siglip_network(self, network: nn.Module) -> nn.Module:
        fast = lowered(network, self.precision)
        _let_go_of_file(fast, self.precision)
        return fast


class FastBackend(TorchBackend):
    """Each part is copied at its first use, and sees no later change to its weights but those of fine-tuning.

    In "float32" nothing is copied, and the answers are the plain model's.
    """

    def __init__(
        self, model: OctoBertForGroundedMaskedLM, processor: OctoBertProcessor, precision: str = "float32"
    ) -> None:
        super().__init__(model, processor, precision)
        self._times_fine_tuned = model.times_fine_tuned

    def _choose_precision(self, asked: str) -> str:
        chosen = choose_precision(asked, self.model.device, self.model.recipe.auto_int8)
        # Whoever has cast the model has chosen already.
        return chosen if self.model.dtype == torch.float32 else super()._choose_precision("auto")

    def _lowered(self, part: Module) -> Module:
        return lowered(part, self.precision)

    @cached_property
    def vision_tower(self) -> Part:
        return self._lowered(self.model.vision_tower)

    @cached_property
    def naming_tower(self) -> SiglipTower | None:
        if self.model.naming_tower is None:
            return None
        return self._lowered(self.model.naming_tower)

    @cached_property
    def look_tower(self) -> nn.Module:
        return self._lowered(self.model.look_tower())

    @cached_property
    def text_tower(self) -> nn.Module:
        return self._lowered(self.model.text_tower.base_model)

    @cached_property
    def text_sides(self) -> TextSides:
        sides = _FastTextSides(self.model.config, self.model.tower_places, self.model.device)
        sides.precision = self.precision
        return sides

    @property
    def network(self) -> OctoBertForGroundedMaskedLM:
        return with_parts(self.model, self._network_parts)

    @cached_property
    def _network_parts(self) -> dict[str, nn.Module]:
        """The costly parts after the towers, by name. Those near the boxes keep float32."""
        model = self.model
        if self.precision != "int8":
            return {"encoder": self._lowered(model.encoder)} if model.recipe.reads_grid else {}
        parts: dict[str, nn.Module] = {model.heads.vocabulary_layer: OnnxLinear(model.vocabulary_layer)}
        if model.naming_tower is not None:
            parts["naming_tower.head.mlp"] = self._lowered(model.naming_tower.head.mlp)
            for table in WORD_TABLES:
                parts[f"{table}.products"] = OnnxLinear(model.get_submodule(table))
        return parts

    def warm_up(self) -> None:
        """Make the fast copies now, so that copies of this back end share them."""
        _ = self.vision_tower, self.naming_tower, self.text_tower, self._network_parts, self.lookup

    def _follow_fine_tuning(self) -> None:
        """Drops the copies that are out of date. Where the text tower is frozen, no copied part is ever trained."""
        if self.model.recipe.frozen_text or self._times_fine_tuned == self.model.times_fine_tuned:
            return
        self.__dict__.pop("_network_parts", None)
        self.__dict__.pop("text_tower", None)
        self._times_fine_tuned = self.model.times_fine_tuned

    def free_tower_weights(self) -> None:
        """Give the model the fast copies as its own towers. It can then answer, but not be saved.

        One tower is let go before the next is read, which keeps the peak of memory low.
        """
        self.model.vision_tower = self.vision_tower
        _let_go_of_file(self.vision_tower, self.precision)
        if self.naming_tower is not None:
            self.model.naming_tower = self.naming_tower
            _let_go_of_file(self.naming_tower, self.precision)
        self.model.text_tower.base_model.encoder = self.text_tower.encoder
        _let_go_of_file(self.model.text_tower, self.precision)

    def encode_text(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """On a CPU, each distinct caption is read once, and with no padding.

        Padding moves the last bit of a sum, and twelve layers in few bits grow that to tenths of a log-probability.
        """
        self._follow_fine_tuning()
        if self.precision == "float32" or not input_ids.is_cpu:
            return super().encode_text(input_ids, attention_mask)
        states = torch.zeros(*input_ids.shape, self.model.config.text_config.hidden_size, dtype=self.model.dtype)
        for length, rows in rows_by_length(attention_mask).items():
            distinct, which = input_ids[rows, :length].unique(dim=0, return_inverse=True)
            states[rows, :length] = super().encode_text(distinct, torch.ones_like(distinct))[which]
        return states

    def read(self, photos: Sequence[KeptPhoto], passes: Sequence[Pass], extras: Extras) -> list[Reading]:
        self._follow_fine_tuning()
        if self.precision != "int8" or len(passes) > _FEW_CAPTIONS:
            return super().read(photos, passes, extras)
        with one_torch_thread():
            return super().read(photos, passes, extras)


def _let_go_of_file(tower: nn.Module, precision: str) -> None:
    """A single weight that still lay in the tower's file would keep all of that file in memory."""
    if precision == "float32":
        return  # The tower needs every weight of its file.
    for parameter in tower.parameters():
        parameter.data = parameter.data.clone()
