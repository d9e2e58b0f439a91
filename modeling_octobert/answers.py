"""Answers questions about one photo. `predict`, the pipeline and `evaluate` all go through here."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .boxes import to_xyxy
from .captions import Mask
from .processing import OctoBertProcessor
from .questions import Question, Target
from .records import PhotoFeatures

_BATCH = 16
_BEAM = 1000


def sequence_rank(log_probs: Tensor, ids: Sequence[int]) -> int:
    """The place of `ids` among all token sequences, by the product of (masks, vocabulary) probabilities.

    Exact for one or two tokens. For more it is exact up to 1,000, and a lower bound past that.
    """
    log_probs = log_probs.double()
    margins = log_probs - log_probs[range(len(ids)), list(ids)][:, None]  # the target's are exactly 0
    prefixes = margins.new_zeros(1)
    for step, margin in enumerate(margins[:-1]):
        if step:
            prefixes, margin = (values.topk(min(_BEAM, len(values))).values for values in (prefixes, margin))
        prefixes = (prefixes[:, None] + margin).flatten()
    if len(prefixes) == 1:
        return 1 + int((margins[-1] > 0).sum())
    return 1 + int(torch.searchsorted((-margins[-1]).sort().values, prefixes).sum())


@torch.no_grad()
def answer(
    model: Any,
    processor: OctoBertProcessor,
    photo: PhotoFeatures,
    size: tuple[int, int],
    questions: Sequence[Question],
    top_k: int = 5,
    encode_text: Callable[[Tensor, Tensor], Tensor] | None = None,
) -> list[dict[str, Any]]:
    """One result for each question, with boxes in pixels of a photo of `size` (width, height)."""

    # A target of N tokens is scored behind N masks, in a pass of its own, so that it changes no other answer.
    def widened(question: Question, mask: Mask, target: Target | None) -> tuple[int, ...]:
        ids = question.caption.input_ids
        extra = [ids[mask.position]] * (len(target.ids) - 1 if target else 0)
        return (*ids[: mask.position], *extra, *ids[mask.position :])

    passes = [tuple(question.caption.input_ids) for question in questions]
    passes += [widened(q, *pair) for q in questions for pair in zip(q.caption.masks, q.targets, strict=True)]
    readings = _read(model, processor, photo, list(dict.fromkeys(passes)), encode_text or model.encode_text)

    def boxes(ids: tuple[int, ...], tokens: list[int]) -> list[dict[str, Any]]:
        _, boxes_cxcywh, alignment = readings[ids]
        kept, scores = model.heads.select(boxes_cxcywh, alignment, tokens)
        return [
            {"score": score, "box": _pixels(box, size)}
            for score, box in zip(scores.tolist(), boxes_cxcywh[kept], strict=True)
        ]

    results = []
    for question in questions:
        caption, masks = question.caption, []
        plain = tuple(caption.input_ids)
        for mask, target in zip(caption.masks, question.targets, strict=True):
            words = _best_words(processor.tokenizer, readings[plain][0][mask.position], mask, top_k)
            entry: dict[str, Any] = {"start": mask.span[0], "end": mask.span[1], "words": words}
            ids = widened(question, mask, target)
            tokens = list(range(mask.position, mask.position + 1 + len(ids) - len(plain)))
            if target:
                log_probs = torch.stack([readings[ids][0][token] for token in tokens])
                log_ppl = -float(log_probs[range(len(tokens)), target.ids].mean())
                entry["target"] = {
                    "word": target.word,
                    "log_ppl": log_ppl,
                    "rank": sequence_rank(log_probs, target.ids),
                }
            masks.append(entry | {"boxes": boxes(ids, tokens)})
        phrases = [
            {
                "text": caption.text[start:end],
                "start": start,
                "end": end,
                "boxes": boxes(plain, caption.positions(start, end)),
            }
            for start, end in question.phrases
        ]
        results.append({"masks": masks, "phrases": phrases})
    return results


def _read(
    model: Any,
    processor: OctoBertProcessor,
    photo: PhotoFeatures,
    passes: list[tuple[int, ...]],
    encode_text: Callable[[Tensor, Tensor], Tensor],
) -> dict[tuple[int, ...], tuple[dict[int, Tensor], Tensor, Tensor]]:
    """For each pass: log-probabilities by masked position, the objects' boxes, and their alignment."""
    readings = {}
    for first in range(0, len(passes), _BATCH):
        batch = passes[first : first + _BATCH]
        inputs = {name: value.to(model.device) for name, value in processor.batch_tokens(batch).items()}
        masked = inputs["input_ids"] == processor.tokenizer.mask_token_id
        output = model(
            **inputs,
            photo_features=PhotoFeatures(
                *(part.to(model.device).expand(len(batch), *part.shape[1:]) for part in photo)
            ),
            text_states=encode_text(inputs["input_ids"], inputs["attention_mask"]),
            word_positions=masked,
        )
        if not all(value.isfinite().all() for value in (output.logits, output.pred_boxes, output.alignment_logits)):
            raise ValueError(f"the model gave values that are not finite, in {model.dtype}")
        log_probs = output.logits.float().log_softmax(dim=-1).cpu().split(masked.sum(dim=1).tolist())
        for row, ids in enumerate(batch):
            by_position = dict(zip(masked[row].nonzero()[:, 0].tolist(), log_probs[row], strict=True))
            readings[ids] = (by_position, output.pred_boxes[row].cpu(), output.alignment_logits[row].cpu())
    return readings


def _best_words(tokenizer: Any, log_probs: Tensor, mask: Mask, top_k: int) -> list[dict[str, Any]]:
    """The likeliest tokens that are words in the mask's place: no punctuation, and no ending of the word before."""
    words: list[dict[str, Any]] = []
    best = log_probs.topk(min(len(log_probs), 500 + 5 * top_k))
    for log_prob, token in zip(best.values, best.indices, strict=True):
        piece = tokenizer.decode([int(token)], clean_up_tokenization_spaces=False)
        if (word := piece.removeprefix(" ")).isalnum() and (word != piece) == mask.after_space:
            words.append({"word": word, "score": float(log_prob.exp())})
            if len(words) == top_k:
                break
    return words


def _pixels(box_cxcywh: Tensor, size: tuple[int, int]) -> dict[str, int]:
    """Whole pixels inside the photo, at least one wide and high."""
    width, height = size
    x0, y0, x1, y1 = (to_xyxy(box_cxcywh).clamp(0, 1) * torch.tensor([width, height] * 2)).round().int().tolist()
    x0, y0 = min(x0, width - 1), min(y0, height - 1)
    return {"xmin": x0, "ymin": y0, "xmax": max(x1, x0 + 1), "ymax": max(y1, y0 + 1)}
