"""Answers questions about photos. `predict`, the pipeline and `evaluate` all go through here."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .boxes import to_xyxy
from .processing import OctoBertProcessor
from .questions import Question
from .records import PhotoFeatures, stack_photos
from .words import best_words, score_target, with_own_tokens


class Asked(NamedTuple):
    question: Question
    photo: PhotoFeatures
    size: tuple[int, int]  # width and height


_Pass = tuple[int, tuple[int, ...]]  # the id() of a photo's features, and a caption's tokens


@torch.no_grad()
def answer(
    model: Any,
    processor: OctoBertProcessor,
    asked: Sequence[Asked],
    top_k: int = 5,
    encode_text: Callable[[Tensor, Tensor], Tensor] | None = None,
    choose: Callable[[Tensor, Tensor, list[int]], tuple[Tensor, Tensor]] | None = None,
    score: Callable[[Tensor, Sequence[int]], dict[str, Any]] = score_target,
    batch_size: int = 16,
    **forward: Any,
) -> list[dict[str, Any]]:
    """One result for each question, with boxes in pixels. `forward` goes to the model."""
    if learned := getattr(model.config, "learned_words", []):  # the VisualBERT baseline has no such setting
        asked = [one._replace(question=one.question.for_model(model.config)) for one in asked]
    passes = {(id(photo), tuple(question.caption.input_ids)): photo for question, photo, _ in asked}
    for question, photo, _ in asked:
        for pair in zip(question.caption.masks, question.targets, strict=True):
            passes[id(photo), question.widened(*pair)] = photo
    readings = _read(model, processor, passes, encode_text or model.encode_text, batch_size, forward)

    def boxes(key: _Pass, tokens: list[int], size: tuple[int, int]) -> list[dict[str, Any]]:
        _, boxes_cxcywh, alignment = readings[key]
        kept, scores = (choose or model.heads.select)(boxes_cxcywh, alignment, tokens)
        return [
            {"score": fit, "box": box_pixels(box, size)}
            for fit, box in zip(scores.tolist(), boxes_cxcywh[kept], strict=True)
        ]

    results = []
    for question, photo, size in asked:
        caption, masks = question.caption, []
        plain = id(photo), tuple(caption.input_ids)
        for mask, target in zip(caption.masks, question.targets, strict=True):
            at_mask = with_own_tokens(processor.tokenizer, readings[plain][0][mask.position], mask, learned)
            words = best_words(processor.tokenizer, at_mask, mask, top_k, learned)
            entry: dict[str, Any] = {"start": mask.span[0], "end": mask.span[1], "words": words}
            wide = id(photo), question.widened(mask, target)
            tokens = list(range(mask.position, mask.position + 1 + len(wide[1]) - len(plain[1])))
            if target:
                log_probs = at_mask[None] if wide == plain else torch.stack([readings[wide][0][t] for t in tokens])
                entry["target"] = {"word": target.word, **score(log_probs, target.ids)}
            masks.append(entry | {"boxes": boxes(wide, tokens, size)})
        phrases = [
            {
                "text": caption.text[start:end],
                "start": start,
                "end": end,
                "boxes": boxes(plain, caption.positions(start, end), size),
            }
            for start, end in question.phrases
        ]
        results.append({"masks": masks, "phrases": phrases})
    return results


def _read(
    model: Any,
    processor: OctoBertProcessor,
    passes: dict[_Pass, PhotoFeatures],
    encode_text: Callable[[Tensor, Tensor], Tensor],
    batch_size: int,
    forward: dict[str, Any],
) -> dict[_Pass, tuple[dict[int, Tensor], Tensor, Tensor]]:
    """For each pass: log-probabilities by masked position, the objects' boxes, and their alignment."""
    readings, keys = {}, sorted(passes, key=lambda key: len(key[1]))
    for first in range(0, len(passes), batch_size):
        batch = keys[first : first + batch_size]
        tokens = processor.batch_tokens([ids for _, ids in batch])
        inputs = {name: value.to(model.device) for name, value in tokens.items()}
        masked = inputs["input_ids"] == processor.tokenizer.mask_token_id
        output = model(
            **inputs,
            photo_features=stack_photos([passes[key] for key in batch], model.device),
            text_states=encode_text(inputs["input_ids"], inputs["attention_mask"]),
            word_positions=masked,
            **forward,
        )
        if not all(value.isfinite().all() for value in (output.logits, output.pred_boxes, output.alignment_logits)):
            raise ValueError(f"the model gave values that are not finite, in {model.dtype}")
        log_probs = output.logits.float().log_softmax(dim=-1).cpu().split(masked.sum(dim=1).tolist())
        for row, key in enumerate(batch):
            by_position = dict(zip(masked[row].nonzero()[:, 0].tolist(), log_probs[row], strict=True))
            readings[key] = (by_position, output.pred_boxes[row].cpu(), output.alignment_logits[row].cpu())
    return readings


def box_pixels(box_cxcywh: Tensor, size: tuple[int, int]) -> dict[str, int]:
    """Whole pixels inside the photo, at least one wide and high."""
    width, height = size
    x0, y0, x1, y1 = (to_xyxy(box_cxcywh).clamp(0, 1) * torch.tensor([width, height] * 2)).round().int().tolist()
    x0, y0 = min(x0, width - 1), min(y0, height - 1)
    return {"xmin": x0, "ymin": y0, "xmax": max(x1, x0 + 1), "ymax": max(y1, y0 + 1)}
