"""Gives a fresh `compact` model its word list: the words of `words.tsv`, and those of the training phrases."""

import csv
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from tqdm.auto import tqdm
from transformers import AutoTokenizer, OwlViTTextModel

from dataset_builder.gova_words import WORD

from ..features.cached_backend import CachedBackend
from ..features.masking import FUNCTION_WORDS
from ..model.captions import capitalized
from ..model.configuration import OctoBertConfig
from ..model.naming import first_coefficients, set_counts
from ..model.open_vocabulary import OpenVocabulary
from ..model.precision import lowered
from ..model.tower_weights import stock_weights
from ..model.word_list import MAX_WORD_TOKENS, STAND_INS, extend_hashes

WORDS = Path(__file__).with_name("words.tsv")
UNTRAINED_BIAS = -2.0  # so that training hardly needs to teach the head to avoid the words that it never meets

_MIN_USES = 3  # of a word that only the training phrases have
_RARE_PRIOR = -16.0
_STAND_IN_PRIOR = -13.0  # rarer words are no use, since RoBERTa hardly knows where they fit
_PHRASE_NOUNS = 300


class Entry(NamedTuple):
    word: str
    plural: str
    thing: bool
    log_prior: float


class Form(NamedTuple):
    """A word, or its plural."""

    text: str
    row: int
    entry: Entry

    @property
    def kind(self) -> int:
        """A stand-in must take the same article and verb."""
        return 4 * self.entry.thing + 2 * (self.text != self.entry.word) + (self.text[0].lower() in "aeiou")


def read_entries(limit: int | None = None) -> list[Entry]:
    with WORDS.open(encoding="utf-8", newline="") as file:
        rows = islice(csv.DictReader(file, delimiter="\t"), limit)
        return [Entry(row["word"], row["plural"], row["thing"] == "1", float(row["log_prior"])) for row in rows]


def set_word_list(backend: CachedBackend, rows: Iterable[dict[str, Any]]) -> None:
    model, tokenizer, config = backend.model, backend.processor.tokenizer, backend.model.config
    heads, uses = _phrase_words(rows)
    entries = read_entries(config.num_concepts)
    known = {form.lower() for entry in entries for form in entry[:2]}
    own = [word for word, count in uses.most_common() if count >= _MIN_USES and word not in known and word.isalpha()]
    entries += [Entry(word, "", 2 * heads[word] > uses[word], _RARE_PRIOR) for word in own]
    forms = {entry.plural: Form(entry.plural, row, entry) for row, entry in enumerate(entries, 1) if entry.plural}
    forms |= {entry.word: Form(entry.word, row, entry) for row, entry in enumerate(entries, 1)}

    # Later spellings win, so that "turkey" is not taken for "Turkey".
    spellings: dict[tuple[int, ...], Form] = {}
    for case in (str.lower, capitalized, str):
        for space in ("", " "):
            spelled = tokenizer([space + case(text) for text in forms], add_special_tokens=False).input_ids
            found = zip(map(tuple, spelled), forms.values(), strict=True)
            spellings |= (plain := {ids: form for ids, form in found if len(ids) <= MAX_WORD_TOKENS})
    long = {ids: form for ids, form in plain.items() if len(ids) > 1}
    sizes = {"word_list_size": len(entries), "num_long_words": len(long), "num_spellings": len(spellings)}
    config.update(sizes | {"mask_token_id": tokenizer.mask_token_id, "unk_token_id": tokenizer.unk_token_id})

    vocabulary = OpenVocabulary(config)
    words, vectors = vocabulary.word_list, _embeddings(backend, [entry.word for entry in entries])
    words.embeddings.store(functional.pad(vectors, (0, 0, 1, 0)))
    words.things[1:] = torch.tensor([entry.thing for entry in entries])
    _set_spellings(words, spellings, tokenizer)
    words.long_words.copy_(_padded(list(long)))
    tokens = {ids[0]: form for ids, form in spellings.items() if len(ids) == 1}
    columns = tokens | dict(enumerate(long.values(), config.text_config.vocab_size))
    words.column_rows[list(columns)] = torch.tensor([form.row for form in columns.values()], dtype=torch.int32)
    common = {ids[0]: form for ids, form in plain.items() if len(ids) == 1}
    words.stand_ins.copy_(_stand_ins(list(long.values()), common, vectors))
    _set_traits(vocabulary, columns, uses)
    model.open_vocabulary = vocabulary.to(model.device)

    nouns = [forms[noun].row for noun, _ in heads.most_common(min(_PHRASE_NOUNS, config.num_nouns)) if noun in forms]
    nouns = list(dict.fromkeys([*nouns, *(row for row, entry in enumerate(entries, 1) if entry.thing), 1]))
    # With few nouns the table repeats them, which leaves the best score as it is.
    model.vision_tower.nouns.copy_(vectors[torch.tensor(nouns)[torch.arange(config.num_nouns) % len(nouns)] - 1])


@torch.no_grad()
def set_token_bias(model: Any, labels: Counter[int], text_states: Tensor) -> None:
    """From how often each token is to be predicted in training, and RoBERTa's states at a sample of the masks."""
    trait, tokens = model.open_vocabulary.naming.trait, model.config.text_config.vocab_size
    counts = trait("one").new_tensor([labels[token] for token in range(tokens)])
    chunks = text_states.to(model.device).split(256)
    expected = sum(model.text_tower.lm_head(states).softmax(dim=1).sum(dim=0) for states in chunks)
    expected = expected * counts.sum() / max(1, len(text_states))
    trait("bias")[:tokens] = ((counts + 0.5) / (expected + 0.5)).log() + UNTRAINED_BIAS * (counts == 0)
    trait("log_count")[:tokens] = trait("log_count")[:tokens].maximum(counts.log1p())
    set_counts(model.open_vocabulary.naming.traits, trait("log_count"))


def _phrase_words(rows: Iterable[dict[str, Any]]) -> tuple[Counter[str], Counter[str]]:
    """How often each word ends a boxed phrase, and how often it, or it with the word before, stands in one."""
    heads: Counter[str] = Counter()
    uses: Counter[str] = Counter()
    for caption in (caption for row in rows for caption in row["captions"]):
        for phrase in caption["phrases"]:
            found = WORD.findall(caption["text"][phrase["start"] : phrase["end"]].lower())
            if phrase["boxes"] and (content := [word for word in found if word not in FUNCTION_WORDS]):
                heads[content[-1]] += 1
                uses.update([*content, *[" ".join(content[-2:])] * (len(content) > 1)])
    if not heads:
        raise ValueError("the pre-training split has no phrase with a box; fine-tune a model with --init_from")
    return heads, uses


def _padded(spellings: Sequence[tuple[int, ...]]) -> Tensor:
    return torch.tensor([[*ids, *[-1] * (MAX_WORD_TOKENS - len(ids))] for ids in spellings]).view(-1, MAX_WORD_TOKENS)


def _set_spellings(words: Any, spellings: dict[tuple[int, ...], Form], tokenizer: Any) -> None:
    hashes = torch.zeros(len(spellings), dtype=torch.long)
    for ids in _padded(list(spellings)).T:
        hashes = hashes.where(ids < 0, extend_hashes(hashes, ids))
    words.hashes.copy_(hashes.sort().values)
    words.hash_rows.copy_(torch.tensor([form.row for form in spellings.values()])[hashes.argsort()])
    texts = [token or " " for token in tokenizer.convert_ids_to_tokens(range(words.edges.shape[1]))]
    words.edges.copy_(
        torch.tensor([[text[end].isascii() and text[end].isalpha() for text in texts] for end in (0, -1)])
    )


def _stand_ins(long: Sequence[Form], tokens: dict[int, Form], vectors: Tensor) -> Tensor:
    """The nearest by embedding, among common words of the same kind."""
    ids, kinds = torch.tensor(list(tokens)), torch.tensor([form.kind for form in tokens.values()])
    rare = torch.tensor([form.entry.log_prior < _STAND_IN_PRIOR for form in tokens.values()])
    centred = functional.normalize(vectors - vectors.mean(dim=0), dim=1)
    theirs, found = (
        centred[[form.row - 1 for form in tokens.values()]],
        torch.zeros(len(long), STAND_INS, dtype=torch.long),
    )
    for kind in {form.kind for form in long}:
        places = [place for place, form in enumerate(long) if form.kind == kind]
        fitting = (kinds == kind) & ~rare
        fitting = fitting if fitting.sum() >= STAND_INS else torch.ones_like(fitting)
        nearness = centred[[long[place].row - 1 for place in places]] @ theirs[fitting].T
        nearest = nearness.topk(min(STAND_INS, nearness.shape[1]), dim=1).indices
        found[places] = ids[fitting][nearest[:, torch.arange(STAND_INS) % nearest.shape[1]]]
    return found


def _set_traits(vocabulary: OpenVocabulary, columns: dict[int, Form], uses: Counter[str]) -> None:
    trait, places, forms = vocabulary.naming.trait, list(columns), columns.values()
    stand_ins = vocabulary.word_list.stand_ins
    long = slice(len(trait("one")) - len(stand_ins), None)
    trait("one").fill_(1)
    trait("unlisted").copy_(vocabulary.word_list.column_rows == 0)
    trait("long")[long] = 1
    trait("compound")[places] = torch.tensor([float(" " in form.text) for form in forms])
    trait("thing")[places] = torch.tensor([float(form.entry.thing) for form in forms])
    trait("plural")[places] = torch.tensor([float(form.text != form.entry.word) for form in forms])
    trait("prior")[places] = torch.tensor([form.entry.log_prior + 12 for form in forms])
    trait("prior_gap")[long] = trait("prior")[long] - trait("prior")[stand_ins].mean(dim=1)
    trait("log_count")[places] = torch.tensor([float(uses[form.text.lower()]) for form in forms]).log1p()
    vocabulary.naming.coefficients.copy_(first_coefficients())


def _embeddings(backend: CachedBackend, words: list[str]) -> Tensor:
    config = backend.model.config
    store = backend.table_store("words", config.vision_tower, config.vision_tower_revision)
    tokenizer = AutoTokenizer.from_pretrained(config.vision_tower, revision=config.vision_tower_revision)
    limit, encoder = config.vision_config.text_config.max_position_embeddings, None
    queries = tokenizer([f"a photo of a {word}" for word in words], truncation=True, max_length=limit).input_ids
    order, vectors = sorted(range(len(words)), key=lambda i: (len(queries[i]), words[i])), dict[int, Tensor]()
    with tqdm(total=len(words), desc="Embedding words", unit="word") as progress:
        for _, group in groupby(order, key=lambda i: len(queries[i])):
            while batch := list(islice(group, 256)):
                if missing := [i for i in batch if words[i].encode() not in store]:
                    encoder = encoder or _text_encoder(config, backend.precision, backend.model.device)
                    found = encoder(torch.tensor([queries[i] for i in missing])).half()
                    store.update({words[i].encode(): {"vector": row} for i, row in zip(missing, found, strict=True)})
                vectors |= {i: store[words[i].encode()]["vector"] for i in batch}
                progress.update(len(batch))
    return torch.stack([vectors[i] for i in range(len(words))]).float()


def _text_encoder(config: OctoBertConfig, precision: str, device: torch.device) -> Any:
    """OWL-ViT's, from token ids to unit vectors."""
    encoder, prefix = OwlViTTextModel(config.vision_config.text_config).eval(), "vision_tower.owlvit."
    weights = stock_weights(config, [prefix + name for name in (*encoder.state_dict(), "text_projection.weight")])
    projection = weights.pop(f"{prefix}text_projection.weight")
    encoder.load_state_dict({key.removeprefix(prefix): value for key, value in weights.items()})
    fast = lowered(encoder.requires_grad_(False).to(device), precision)
    return lambda ids: functional.normalize(fast(ids.to(device)).pooler_output.float().cpu() @ projection.T, dim=-1)
