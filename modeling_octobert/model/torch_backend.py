"""Runs a model with plain PyTorch, for a `Predictor`. `runtime/fast_backend.py` is the faster kind."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from octobert_core.backend import MASK_FIELDS, Extras, Pass, Reading, checked
from octobert_core.box_rules import BoxRule
from octobert_core.list_locator import Coefficients, ListLocator
from octobert_core.locator import Locator
from octobert_core.photos import load_photo
from octobert_core.thresholds import Thresholds
from octobert_core.vocabulary import Vocabulary
from octobert_core.word_vectors import WordLookup, asked_arrays, hint_vectors

from .modeling import OctoBertForGroundedMaskedLM
from .processing import OctoBertProcessor
from .recipe import Part
from .taught_looks import look_at
from .tensors import AskedWords, OctoBertOutput, PhotoFeatures, mask_evidence, stack_photos
from .tower_siglip import SiglipTower
from .tower_text_sides import TextSides

_BATCH_SIZE = 16
_OUTPUT_OF_FIELD = {
    "boxes": "pred_boxes",
    "alignment": "alignment_logits",
    "long_log_probs": "long_word_log_probs",
    "sentence_log_probs": "sentence_log_probs",
    "photo_gains": "photo_gains",
    "matches": "match_logits",
    "owl_regions": "owl_regions",
    "siglip_regions": "siglip_regions",
    "place_weights": "place_weights",
}


@dataclass(eq=False)
class KeptPhoto:
    """What the towers have made of one photo. SigLIP and DINOv2 each look at it when a question first needs them."""

    photo: bytes | Image.Image
    vision: PhotoFeatures  # the vision tower's output
    siglip_patches: Tensor | None = None
    look_patches: Tensor | None = None


class TorchBackend:
    """The properties from `vision_tower` to `network` are the parts that it runs. A subclass may swap in others."""

    def __init__(
        self, model: OctoBertForGroundedMaskedLM, processor: OctoBertProcessor, precision: str = "float32"
    ) -> None:
        self.model = model
        self.processor = processor
        self.precision = self._choose_precision(precision)
        on_cpu = model.device.type == "cpu"
        # A CPU gains little from a batch of grids, whose padding would move their answers.
        self.batch_size = 1 if on_cpu and model.recipe.reads_grid else _BATCH_SIZE
        self.photo_batch_size = 1 if on_cpu else _BATCH_SIZE
        self._vocabulary: Vocabulary | None = None
        self._vocabulary_words: object = None  # what that was made from

    def _choose_precision(self, asked: str) -> str:
        if asked not in ("auto", "float32"):
            raise ValueError(f'precision "{asked}" needs the octobert package; import modeling_octobert first')
        return str(self.model.dtype).removeprefix("torch.")

    @property
    def vision_tower(self) -> Part:
        return self.model.vision_tower

    @property
    def naming_tower(self) -> SiglipTower | None:
        return self.model.naming_tower

    @property
    def look_tower(self) -> nn.Module:
        return self.model.look_tower()

    @property
    def text_tower(self) -> nn.Module:
        return self.model.text_tower.base_model

    @property
    def text_sides(self) -> TextSides:
        return self.model.text_sides()

    @property
    def network(self) -> OctoBertForGroundedMaskedLM:
        """What reads the towers' outputs."""
        return self.model

    @cached_property
    def lookup(self) -> WordLookup | None:
        if self.model.open_vocabulary is None:
            return None
        table = self.model.open_vocabulary.word_list.as_table()
        return WordLookup(self.processor.tokenizer, table, self.text_sides)

    @property
    def vocabulary(self) -> Vocabulary:
        """It is made anew only when the words have changed, since it remembers what it has looked up."""
        config = self.model.config
        taught = list(config.learned_words)
        plurals = self.model.lexicon.plurals
        words = (taught, plurals, self.lookup)
        if self._vocabulary is None or words != self._vocabulary_words:
            listed = None if self.lookup is None else self.lookup.listed
            num_tokens = config.text_config.vocab_size
            self._vocabulary = Vocabulary(self.processor.tokenizer, num_tokens, taught, listed, plurals, self.lookup)
            self._vocabulary_words = words
        return self._vocabulary

    @property
    def box_rule(self) -> BoxRule:
        return self.model.recipe.box_rule(self.model.config)

    @property
    def locator(self) -> Locator:
        config = self.model.config
        thresholds = Thresholds(**config.thresholds)
        if self.model.open_vocabulary is None:
            return Locator(self.box_rule, thresholds)
        return ListLocator(self.box_rule, Coefficients.of(config), thresholds)

    def pixels(self, photo: bytes | Image.Image) -> Tensor:
        resized = self.processor.resize(load_photo(photo))
        return self.processor.normalize(resized).to(self.model.device, self.model.dtype)

    def encode_photos(self, photos: Sequence[bytes | Image.Image]) -> list[KeptPhoto]:
        features = self.photo_features(photos)
        return [KeptPhoto(photo, own) for photo, own in zip(photos, features, strict=True)]

    @torch.no_grad()
    def photo_features(self, photos: Sequence[bytes | Image.Image]) -> list[PhotoFeatures]:
        """The vision tower's output for each photo. Photos of one size go through it together."""
        pixels = [self.pixels(photo) for photo in photos]
        indices_by_size = defaultdict(list)
        for index, values in enumerate(pixels):
            indices_by_size[values.shape].append(index)
        features = {}
        for indices in indices_by_size.values():
            batch = self.vision_tower(torch.stack([pixels[index] for index in indices]))
            states = batch.states.to(self.model.dtype)
            for row, index in enumerate(indices):
                features[index] = PhotoFeatures(states[row, None], batch.geometry[row, None], batch.mask[row, None])
        return [features[index] for index in range(len(photos))]

    def siglip_patches(self, kept: KeptPhoto) -> Tensor:
        if kept.siglip_patches is None:
            kept.siglip_patches = self._run_naming_tower(kept.photo)
        return kept.siglip_patches

    def look_patches(self, kept: KeptPhoto) -> Tensor:
        if kept.look_patches is None:
            kept.look_patches = self._run_look_tower(kept.photo)
        return kept.look_patches

    @torch.no_grad()
    def _run_naming_tower(self, photo: bytes | Image.Image) -> Tensor:
        assert self.naming_tower is not None
        return self.naming_tower(self.pixels(photo)[None])[0]

    def _run_look_tower(self, photo: bytes | Image.Image) -> Tensor:
        return look_at(self.look_tower, self.pixels(photo), self.model.recipe.pixels)

    @torch.no_grad()
    def encode_text(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        states = self.text_tower(input_ids, attention_mask=attention_mask).last_hidden_state
        return states.to(self.model.dtype)

    @torch.no_grad()
    def read(self, photos: Sequence[KeptPhoto], passes: Sequence[Pass], extras: Extras) -> list[Reading]:
        model = self.model
        batch = masked_batch(self.processor, [one.input_ids for one in passes], model.device)
        masks = batch["word_positions"]
        text_states = self.encode_text(batch["input_ids"], batch["attention_mask"])
        siglip_patches = None
        if model.naming_tower is not None and model.config.vision_words:
            siglip_patches = torch.stack([self.siglip_patches(photo) for photo in photos])
        look_patches = None
        if model.lexicon.needs_looks:
            look_patches = torch.stack([self.look_patches(photo) for photo in photos])

        output = self.network(
            **batch,
            photo_features=stack_photos([photo.vision for photo in photos], model.device),
            text_states=text_states,
            siglip_patches=siglip_patches,
            look_patches=look_patches,
            asked_words=self._asked_words(passes[0].words),
            word_hints=self._word_hints(passes, masks.shape[1]),
            output_evidence=extras.evidence,
        )

        fields = reading_fields(output)
        if extras.text_log_probs and hasattr(model.text_tower, "lm_head"):
            text_logits = self.network.text_tower.lm_head(text_states[masks])
            fields["text_log_probs"] = text_logits.float().log_softmax(dim=-1)
        readings = _split_by_caption(fields, masks, output["logits"].dtype)
        readings = [_without_padding(reading, one) for reading, one in zip(readings, passes, strict=True)]
        if not extras.evidence:
            return readings
        evidence = mask_evidence(output, model.config.text_config.vocab_size)
        return [reading._replace(evidence=own) for reading, own in zip(readings, evidence, strict=True)]

    def _asked_words(self, words: Sequence[str]) -> AskedWords | None:
        if self.lookup is None or not words:
            return None
        arrays = asked_arrays(self.lookup, words)
        return AskedWords(*(torch.from_numpy(array).to(self.model.device) for array in arrays))

    def _word_hints(self, passes: Sequence[Pass], length: int) -> Tensor | None:
        hints = [one.hints for one in passes]
        if self.lookup is None or not any(hints):
            return None
        vectors = hint_vectors(self.lookup, hints, length)
        return torch.from_numpy(vectors).to(self.model.device, self.model.dtype)


def masked_batch(
    processor: OctoBertProcessor, input_ids: Sequence[Sequence[int]], device: torch.device
) -> dict[str, Tensor]:
    """The model's inputs for these captions, with `word_positions` at their masks."""
    batch = {name: value.to(device) for name, value in processor.batch_tokens(input_ids).items()}
    batch["word_positions"] = batch["input_ids"] == processor.tokenizer.mask_token_id
    return batch


def reading_fields(output: OctoBertOutput) -> dict[str, Tensor]:
    """The fields of `Reading` for a whole batch, whose logits are those of its masks alone."""
    fields = {"log_probs": output["logits"].float().log_softmax(dim=-1)}
    for field, name in _OUTPUT_OF_FIELD.items():
        if name in output:
            fields[field] = output[name]
    if "presence_logits" in output:
        fields["present"] = output["presence_logits"].sigmoid()
    if "phrase_logits" in output.get("layer_outputs", {}):
        fields["in_phrase"] = output["layer_outputs"]["phrase_logits"].sigmoid()
    return fields


def as_readings(output: OctoBertOutput, masks: Tensor) -> list[Reading]:
    return _split_by_caption(reading_fields(output), masks, output["logits"].dtype)


def _split_by_caption(fields: dict[str, Tensor], masks: Tensor, dtype: torch.dtype) -> list[Reading]:
    """A field has a row for each caption, unless it is one of those that have a row for each mask."""
    first_masks = masks.sum(dim=1).cumsum(dim=0).tolist()[:-1]
    by_caption: dict[str, list[np.ndarray]] = {}
    for name, values in fields.items():
        array = values.float().cpu().numpy()
        by_caption[name] = np.split(array, first_masks) if name in MASK_FIELDS else list(array)
    readings = []
    for caption in range(len(masks)):
        reading = Reading(**{name: rows[caption] for name, rows in by_caption.items()})
        readings.append(checked(reading, dtype))
    return readings


def _without_padding(reading: Reading, read: Pass) -> Reading:
    """A noun phrase must end where its caption does, whatever else is in the batch."""
    if reading.in_phrase is None:
        return reading
    return reading._replace(in_phrase=reading.in_phrase[: len(read.input_ids)])
