"""Fills the `compact` model's tables of OWL-ViT text embeddings, so that its text tower is not needed to predict.

Only words of the pre-training phrases enter, so no held-out word does.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AutoTokenizer, OwlViTTextModel

from dataset_builder.gova_words import WORD

from ..features.masking import FUNCTION_WORDS
from ..model.configuration import OctoBertConfig
from ..model.modeling import OctoBertForGroundedMaskedLM
from ..model.tower_weights import stock_weights


def set_concepts(model: OctoBertForGroundedMaskedLM, tokenizer: Any, rows: Iterable[dict[str, Any]]) -> None:
    heads: Counter[str] = Counter()
    words: Counter[str] = Counter()
    for caption in (caption for row in rows for caption in row["captions"]):
        for phrase in caption["phrases"]:
            found = WORD.findall(caption["text"][phrase["start"] : phrase["end"]].lower())
            if phrase["boxes"] and (content := [word for word in found if word not in FUNCTION_WORDS]):
                heads[content[-1]] += 1
                words.update(content)
    if not heads:
        raise ValueError("the pre-training split has no phrase with a box")

    def single_tokens(word: str) -> list[int]:
        spellings = tokenizer([f" {word}", f" {word.capitalize()}", word.capitalize()], add_special_tokens=False)
        return [ids[0] for ids in spellings.input_ids if len(ids) == 1]

    config = model.config
    nouns = [noun for noun, _ in heads.most_common(config.num_nouns)]
    concepts = [word for word, _ in words.most_common() if single_tokens(word)][: config.num_concepts]
    embeddings = _embed(config, nouns + concepts)
    # With few nouns the table repeats them, which leaves the best score as it is.
    model.vision_tower.nouns.copy_(embeddings[torch.arange(config.num_nouns) % len(nouns)])
    model.embeddings.concepts[1 : 1 + len(concepts)] = embeddings[len(nouns) :]
    for row, word in enumerate(concepts, 1):
        model.embeddings.concept_of_token[single_tokens(word)] = row


@torch.no_grad()
def _embed(config: OctoBertConfig, words: list[str]) -> Tensor:
    tokenizer = AutoTokenizer.from_pretrained(config.vision_tower, revision=config.vision_tower_revision)
    encoder = OwlViTTextModel(config.vision_config.text_config).eval()
    prefix = "vision_tower.owlvit."
    weights = stock_weights(config, [prefix + name for name in (*encoder.state_dict(), "text_projection.weight")])
    projection = weights.pop(f"{prefix}text_projection.weight")
    encoder.load_state_dict({key.removeprefix(prefix): value for key, value in weights.items()})
    limit = config.vision_config.text_config.max_position_embeddings
    queries = tokenizer(
        [f"a photo of a {word}" for word in words], padding=True, truncation=True, max_length=limit, return_tensors="pt"
    )
    batches = zip(queries.input_ids.split(128), queries.attention_mask.split(128), strict=True)
    pooled = torch.cat([encoder(ids, attention_mask=mask).pooler_output for ids, mask in batches])
    return functional.normalize(pooled @ projection.T, dim=-1)
