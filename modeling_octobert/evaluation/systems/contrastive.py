"""SigLIP as a zero-shot classifier. It matches a photo with a text, so it can choose a word but not produce one."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..interface import Cloze, Photo, Phrase, System

_PROMPT = "a photo of {}"
_SUGGESTIONS = 5
_NOTE = (
    "For a mask it reads no caption, and chooses among the tested words alone, whole. So its log PPL is over "
    "that list, and its word scores cannot be compared with those over an open vocabulary. It gives no boxes."
)


class Contrastive(System):
    def __init__(self, model: Any, tokenizer: Any, image_processor: Any) -> None:
        self.model, self.tokenizer, self.image_processor = model, tokenizer, image_processor
        self.about, self.words = {"precision": "float32", "note": _NOTE}, list[str]()
        self._photo, self._text = lru_cache(1)(self._read_photo), lru_cache(2**14)(self._read_text)

    def expect(self, words: Sequence[str]) -> None:
        self.words = list(dict.fromkeys(word.lower() for word in words))

    def answer(self, photo: Photo, cases: Sequence[Cloze]) -> list[dict[str, Any]]:
        log_probs = self.logits(photo, [_PROMPT.format(word) for word in self.words]).log_softmax(dim=0)
        best = log_probs.argsort(descending=True, stable=True)[:_SUGGESTIONS].tolist()
        words = [{"word": self.words[place], "score": log_probs[place].exp().item()} for place in best]
        targets = (log_probs[self.words.index(case.word.lower())] for case in cases)
        return [{"log_ppl": -t.item(), "rank": 1 + int((log_probs > t).sum()), "words": words} for t in targets]

    def locate(self, photo: Photo, phrases: Sequence[Phrase]) -> list[Any]:
        logits = self.logits(photo, [_PROMPT.format(text[start:end].lower()) for text, start, end in phrases])
        return [{"present": probability} for probability in logits.sigmoid().tolist()]

    def score_captions(self, photo: Photo, captions: Sequence[str]) -> list[dict[str, Any]]:
        return [{"score": logit} for logit in self.logits(photo, [caption.lower() for caption in captions]).tolist()]

    @torch.no_grad()
    def logits(self, photo: Photo, texts: Sequence[str]) -> Tensor:
        cosines = torch.cat([self._text(text) for text in texts]) @ self._photo(photo)[0]
        return (cosines * self.model.logit_scale.exp() + self.model.logit_bias).cpu().double()

    def _read_photo(self, photo: Photo) -> Tensor:
        inputs = self.image_processor(photo.image, return_tensors="pt").to(self.model.device)
        return functional.normalize(self.model.get_image_features(**inputs).pooler_output)

    def _read_text(self, text: str) -> Tensor:
        """It was trained on texts that are padded to their full length, with no attention mask."""
        length = self.model.config.text_config.max_position_embeddings
        tokens = self.tokenizer(text, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
        return functional.normalize(self.model.get_text_features(tokens.input_ids.to(self.model.device)).pooler_output)
