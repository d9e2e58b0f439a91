"""Taught words in a file of their own, for other copies of the same model.

It is one safetensors file, with `N/row` and the tensors of the record for the Nth word. Its metadata holds the words'
other fields, and a digest of the model that they belong to.
"""

import hashlib
import json
import logging
import os
from collections.abc import Sequence

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from dataset_builder.folders import new_file
from octobert_core.vocabulary import find_word

from ..model.modeling import OctoBertForGroundedMaskedLM
from ..model.processing import OctoBertProcessor
from ..model.taught_lexicon import Entry, WordTable
from ..model.tower_weights import TOWERS
from .word_examples import clean_word

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2  # Format 1 has the records of a checkpoint of format 2, which the lexicon reads as they are.

_HEADER = "octobert_words"
_HEADER_FIELDS = ("word", "spellings", "kind", "plural", "stand_ins")  # of an entry; its other fields are tensors


def export_words(
    model: OctoBertForGroundedMaskedLM, file: str | os.PathLike[str], words: Sequence[str] | None = None
) -> None:
    """Write these taught words, or all, to one safetensors file. It holds features of the examples, and no photo."""
    entries = [model.lexicon.entry(word) for word in dict.fromkeys(words or model.config.learned_words)]
    if not entries:
        raise ValueError("the model has learned no word, so there is nothing to export")
    tensors = {}
    listed = []
    for index, entry in enumerate(entries):
        own_tensors = {"row": entry.row.float(), **entry.record}
        for name, tensor in own_tensors.items():
            tensors[f"{index}/{name}"] = tensor.cpu().clone()
        listed.append({field: getattr(entry, field) for field in _HEADER_FIELDS})
    header = {"format_version": FORMAT_VERSION, "model": _model_digest(model), "words": listed}
    with new_file(file) as aside:
        aside.write_bytes(save(tensors, {_HEADER: json.dumps(header)}))


def merge_words(
    model: OctoBertForGroundedMaskedLM, processor: OctoBertProcessor, file: str | os.PathLike[str]
) -> list[str]:
    """Add the words of an exported file to the model, in place, and return them. A bad file leaves it as it was."""
    if not os.path.isfile(file):
        raise FileNotFoundError(f"{file}: no such file")
    try:
        entries = _read_entries(model, file)
    except (SafetensorError, LookupError, TypeError, RuntimeError, json.JSONDecodeError) as error:
        raise ValueError(f"{file}: is not a file of exported words, or is damaged") from error
    for entry in entries:
        if find_word(model.config.learned_words, entry.word) is not None:
            logger.warning("%r is replaced by the one in %s", entry.word, file)
        model.lexicon.add(entry, processor.tokenizer)
    return [entry.word for entry in entries]


def _read_entries(model: OctoBertForGroundedMaskedLM, file: str | os.PathLike[str]) -> list[Entry]:
    with safe_open(file, "pt") as content:
        header = json.loads(content.metadata()[_HEADER])
        version = header["format_version"]
        if version > FORMAT_VERSION:
            raise ValueError(f"{file}: has format {version}, and this release reads {FORMAT_VERSION}; upgrade octobert")
        if header["model"] != _model_digest(model):
            raise ValueError(f"{file}: its words were taught to a model with other weights; teach them to this one")
        records: list[dict[str, Tensor]] = [{} for _ in header["words"]]
        for key in content.keys():  # noqa: SIM118 (it is no dict)
            index, _, name = key.partition("/")
            records[int(index)][name] = content.get_tensor(key)

    entries = []
    for record, fields in zip(records, header["words"], strict=True):
        fields["word"] = clean_word(fields["word"])
        row = record.pop("row").view(model.lexicon.row_size).to(model.device)
        entries.append(Entry(**fields, row=row, record=record))
    # The table is made only so that a damaged record fails now, and not at the first question.
    WordTable(entries, model.config, model.device)
    return entries


def _model_digest(model: OctoBertForGroundedMaskedLM) -> str:
    """Of its trained weights, in 16 bits, so that a copy in bfloat16 is the same model.

    The weights are taken in the order of their names. So a renamed weight would make users' files unreadable.
    """
    digest = hashlib.sha256()
    for name, weights in sorted(model.named_parameters()):
        if not name.startswith(TOWERS):
            rounded = weights.detach().cpu().bfloat16()
            digest.update(rounded.flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()[:16]
