"""Scores the same cases again and again, as `octobert evaluate` would, but in batches across photos."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from grounded_perplexity.scores import score_boxes

from ..answers import box_pixels
from ..captions import word_ids
from ..evaluation.cloze import as_cloze
from ..questions import Question, ask
from ..records import OctoBertOutput, stack_photos
from ..towers import Towers
from ..words import with_own_tokens
from .material import Item

_BATCH = {"compact": 64, "paper": 8}


class ClozeSet:
    """Between calls the model may gain and lose learned words. For any other change, set `changed`."""

    def __init__(self, towers: Towers, items: Sequence[Item]) -> None:
        self.towers, self.items = towers, items
        self._kept: dict[Any, OctoBertOutput] = {}

    @cached_property
    def _questions(self) -> list[Question]:
        clozes = (as_cloze(item.caption, item.case) for item in self.items)
        return [ask(self.towers.processor, cloze.text, targets=[cloze.word]) for cloze in clozes]

    @torch.no_grad()
    def score(self, new_words: Collection[str], changed: bool) -> Iterator[dict[str, Any]]:
        """For each case its scores, with a `rank` of 1 or 2, and whether another of `new_words` is the top answer."""
        model, size = self.towers.model, _BATCH[self.towers.model.config.recipe]
        questions = [question.for_model(model.config) for question in self._questions]
        passes = [question.widened(question.caption.masks[0], question.targets[0]) for question in questions]
        order = sorted(range(len(passes)), key=lambda index: len(passes[index]))
        for batch in (order[first : first + size] for first in range(0, len(order), size)):
            inputs = self.towers.processor.batch_tokens([passes[index] for index in batch])
            inputs = {name: value.to(model.device) for name, value in inputs.items()}
            masks = inputs["input_ids"] == self.towers.processor.tokenizer.mask_token_id
            key = tuple((index, passes[index]) for index in batch)
            if changed or (output := self._kept.get(key)) is None:
                output = self._run(batch, inputs, masks)
            if not changed:
                self._kept[key] = output
            logits, alignment = model.lexicon(
                output.logits, output.alignment_logits, output.evidence, inputs["input_ids"]
            )
            log_probs = logits.float().log_softmax(dim=1).cpu().split(masks.sum(dim=1).tolist())
            boxes, alignment = output["pred_boxes"].cpu(), alignment.cpu()
            for row, index in enumerate(batch):
                item, tokens = self.items[index], masks[row].nonzero()[:, 0].tolist()
                kept, _ = model.heads.select(boxes[row], alignment[row], tokens)
                found = [{"box": box_pixels(box, item.size)} for box in boxes[row, kept]]
                yield {
                    "photo_id": item.photo_id,
                    "word": item.case["word"],
                    **self._naming(questions[index], log_probs[row], new_words),
                    **score_boxes(found, item.case["boxes"]),
                }

    def _run(self, batch: list[int], inputs: dict[str, Tensor], masks: Tensor) -> OctoBertOutput:
        """What the model makes of the cases before its learned words have their say."""
        model = self.towers.model
        photos = stack_photos([self.towers.photo(self.items[index].photo.file) for index in batch], model.device)
        given = {"photo_features": photos, "text_states": self.towers.text(**inputs), "twins": self.towers.twins}
        output = model(**inputs, **given, word_positions=masks, output_evidence=True)
        return OctoBertOutput(
            logits=output.logits[:, : model.config.text_config.vocab_size],
            pred_boxes=output.pred_boxes,
            alignment_logits=output.layer_outputs["alignment_logits"][-1],
            evidence=output.evidence,
        )

    def _naming(self, question: Question, log_probs: Tensor, new_words: Collection[str]) -> dict[str, Any]:
        tokenizer, learned = self.towers.processor.tokenizer, self.towers.model.config.learned_words
        (mask,), (target,) = question.caption.masks, question.targets
        assert target is not None
        if len(target.ids) == 1:
            log_probs = with_own_tokens(tokenizer, log_probs[0], mask, learned)[None]
        top = log_probs.argmax(dim=1).tolist()
        if (place := top[0] - log_probs.shape[1] + len(learned)) >= 0:
            says_new = learned[place] in new_words
        else:
            word = tokenizer.decode(top).strip().lower()
            says_new = word in new_words and word_ids(tokenizer, word, mask) == top
        return {
            "log_ppl": -float(log_probs[range(len(top)), target.ids].mean()),
            "rank": 1 if top == target.ids else 2,
            "intrusion": says_new and top != target.ids,
        }
