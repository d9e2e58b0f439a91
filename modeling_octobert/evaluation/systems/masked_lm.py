"""Word predictors: a text-only masked language model such as RoBERTa, or ViLT, which also sees the photo."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...precision import choose_precision, lowered
from ...processing import OctoBertProcessor
from ...questions import ask
from ...words import best_words
from ..interface import Cloze, Photo, System, score_word

_BATCH = 16
_WORDS = 5


def word_logits(model: Any, positions: Tensor, **inputs: Any) -> Tensor:
    """(positions, vocabulary). Skipping the other positions saves a third of the work."""
    head = getattr(model, "module", model).get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, args: args[0][positions]):
        logits = model(**inputs).logits
    return logits if logits.ndim == 2 else logits[positions]  # a few models read the head's weights directly


class MaskedLM(System):
    def __init__(self, model: Any, tokenizer: Any, precision: str = "float32", image_processor: Any = None) -> None:
        self.about = {"precision": choose_precision(precision, model.device)}
        self.model = lowered(model, self.about["precision"])
        self.text = OctoBertProcessor(tokenizer)  # captions are tidied as they are for our model
        self.image_processor = image_processor

    @torch.no_grad()
    def answer(self, photo: Photo, cases: Sequence[Cloze]) -> list[dict[str, Any]]:
        questions = [ask(self.text, case.text, targets=[case.word]) for case in cases]
        plain = [tuple(question.caption.input_ids) for question in questions]
        widened = [question.widened(question.caption.masks[0], question.targets[0]) for question in questions]
        passes = list(dict.fromkeys(plain + widened))
        log_probs: dict[tuple[int, ...], Tensor] = {}
        for first in range(0, len(passes), _BATCH):
            batch = passes[first : first + _BATCH]
            log_probs |= dict(zip(batch, self._read(photo, batch), strict=True))
        return [
            score_word(log_probs[wide], target.ids)
            | {"words": best_words(self.text.tokenizer, log_probs[ids][0], question.caption.masks[0], _WORDS)}
            for question, ids, wide in zip(questions, plain, widened, strict=True)
            for target in filter(None, question.targets)
        ]

    def _read(self, photo: Photo, batch: list[tuple[int, ...]]) -> tuple[Tensor, ...]:
        inputs = self.text.batch_tokens([self._window(ids) for ids in batch] if self.image_processor else batch)
        if self.image_processor:
            pixels = self.image_processor(photo.image, return_tensors="pt")
            inputs |= {name: value.expand(len(batch), *value.shape[1:]) for name, value in pixels.items()}
        inputs = {name: value.to(self.model.device) for name, value in inputs.items()}
        masked = inputs["input_ids"] == self.text.tokenizer.mask_token_id
        with torch.random.fork_rng():  # ViLT shuffles its patches, which changes how its sums round
            torch.manual_seed(0)
            logits = word_logits(self.model, masked, **inputs)
        return logits.float().log_softmax(dim=-1).cpu().split(masked.sum(dim=1).tolist())

    def _window(self, ids: tuple[int, ...]) -> tuple[int, ...]:
        """ViLT reads 40 tokens. Of a longer caption it gets those around the mask."""
        inner, room = ids[1:-1], self.model.config.max_position_embeddings - 2
        start = max(0, min(inner.index(self.text.tokenizer.mask_token_id) - room // 2, len(inner) - room))
        return (ids[0], *inner[start : start + room], ids[-1])
