"""Detect-and-recognize, the paper's VisualBERT (FT): BERT reads a caption together with a frozen detector's regions."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import VisualBertConfig, VisualBertForPreTraining

from ...boxes import box_features, distinct
from ...compact import Standardize
from ...compact_loss import alignment_losses
from ...modeling import checked_targets, count_targets
from ...precision import lowered
from ...processing import OctoBertProcessor
from ...records import Counts, OctoBertOutput, PhotoFeatures
from ...towers import Towers
from .octobert import OctoBert

DETECTOR_FOLDER = "detector"  # in a checkpoint: a `compact` model, whose vision tower gives the regions
_POINTER_SIZE = 128


def region_inputs(photo: PhotoFeatures, count: int) -> Tensor:
    return torch.cat([photo.states, box_features(photo.geometry)], dim=-1)[:, :count]


class _Pointer(nn.Module):
    """Scores each region for each token, and answers with the best region of a word's last token."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.region = nn.Linear(width, _POINTER_SIZE)
        self.token = nn.Linear(width, _POINTER_SIZE)

    def forward(self, regions: Tensor, text: Tensor) -> Tensor:
        return self.region(regions) @ self.token(text).mT / _POINTER_SIZE**0.5

    def select(self, boxes_cxcywh: Tensor, alignment_logits: Tensor, tokens: list[int]) -> tuple[Tensor, Tensor]:
        kept, scores = self.rank(boxes_cxcywh, alignment_logits, tokens)
        return kept[:1], scores[:1]

    def rank(self, boxes_cxcywh: Tensor, alignment_logits: Tensor, tokens: list[int]) -> tuple[Tensor, Tensor]:
        return distinct(boxes_cxcywh, alignment_logits[:, tokens[-1]].float().softmax(dim=0))


class GroundedVisualBert(VisualBertForPreTraining):
    """Takes and returns what OctoBERT does, so that one trainer and one evaluation serve both."""

    def __init__(self, config: VisualBertConfig) -> None:
        super().__init__(config)
        self.region_scale = Standardize(config.visual_embedding_dim)
        self.heads = _Pointer(config.hidden_size)
        self.post_init()

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        photo_features: PhotoFeatures,
        word_positions: Tensor,
        labels: Tensor | None = None,
        target_boxes: Tensor | None = None,
        target_tokens: Tensor | None = None,
        target_counts: Tensor | None = None,
        text_states: Tensor | None = None,
    ) -> OctoBertOutput:
        regions = self.region_scale(region_inputs(photo_features, self.config.num_regions))
        boxes = photo_features.geometry[:, : self.config.num_regions]
        states = self.visual_bert(input_ids, attention_mask=attention_mask, visual_embeds=regions).last_hidden_state
        text, regions = states.split([input_ids.shape[1], boxes.shape[1]], dim=1)
        logits, alignment = self.cls.predictions(text[word_positions]).float(), self.heads(regions, text).float()
        if labels is None or target_boxes is None or target_tokens is None:
            return OctoBertOutput(logits=logits, pred_boxes=boxes, alignment_logits=alignment)

        counts = Counts(
            *(count_targets(labels, target_tokens) if target_counts is None else target_counts).clamp(min=1)
        )
        terms = {"mlm": functional.cross_entropy(logits, labels[word_positions], reduction="sum") / counts.words}
        targets = checked_targets(labels, target_boxes, target_tokens)
        terms["choice"] = alignment_losses(alignment, boxes, targets, counts)["choice"]
        return OctoBertOutput(loss=terms["mlm"] + terms["choice"], loss_dict=terms)


class DetectAndRecognize(OctoBert):
    name = "VisualBERT (FT)"

    def __init__(self, model: GroundedVisualBert, tokenizer: Any, detector: Towers) -> None:
        super().__init__(detector)
        precision = detector.precision.replace("int8", "float32")  # whose cost is unmeasured for BERT
        self.model, self.processor = lowered(model, precision), OctoBertProcessor(tokenizer)
        self.parts = {
            "encode_text": lambda input_ids, attention_mask: attention_mask
        }  # unused: BERT is part of the model
        self.about = {"precision": detector.precision}
