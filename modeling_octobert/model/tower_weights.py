"""Fetches the towers' stock weights, which a thin checkpoint leaves out."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, RemoteEntryNotFoundError
from safetensors import SafetensorError, safe_open
from torch import Tensor
from transformers import AutoTokenizer, PreTrainedTokenizerBase
from transformers.utils import SAFE_WEIGHTS_NAME, cached_file

from .configuration import OctoBertConfig

TOWERS = ("text_tower", "vision_tower", "naming_tower")
_SMALL_FILES = """config.json preprocessor_config.json tokenizer.json tokenizer_config.json special_tokens_map.json
    vocab.json merges.txt""".split()
_TIED = {
    "lm_head.decoder.weight": "roberta.embeddings.word_embeddings.weight",
    "lm_head.decoder.bias": "lm_head.bias",
}
_DINOV2_STORED = {  # as its files name them
    "attention.q_proj": "attention.attention.query",
    "attention.k_proj": "attention.attention.key",
    "attention.v_proj": "attention.attention.value",
    "attention.o_proj": "attention.output.dense",
}


@contextmanager
def _fetching(what: str, source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the HTTP library's errors share no base with the disk's
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        advice = "The first use needs the network, to download it from huggingface.co; run the command again to go on"
        raise OSError(
            f"cannot get {what} of {source} ({cause.rstrip('.')})" + ("" if Path(source).is_dir() else f". {advice}")
        ) from error


def tower_file(source: str, revision: str | None, name: str, **hub_kwargs: Any) -> str:
    with _fetching(name, source):
        file = cached_file(source, name, revision=revision, **hub_kwargs)
        if file is None:
            raise FileNotFoundError("it has no such file")
    return str(file)


def weights_file(source: str, revision: str | None, **hub_kwargs: Any) -> str:
    """A download takes the tower's config and tokenizer first. Once the weights are here, it works offline."""
    try:
        return tower_file(source, revision, SAFE_WEIGHTS_NAME, **hub_kwargs | {"local_files_only": True})
    except OSError:
        if Path(source).is_dir() or hub_kwargs.get("local_files_only"):
            raise
    for name in _SMALL_FILES:
        with _fetching(name, source):
            _download_if_it_exists(source, revision, name, **hub_kwargs)
    return tower_file(source, revision, SAFE_WEIGHTS_NAME, **hub_kwargs)


def _download_if_it_exists(source: str, revision: str | None, name: str, **hub_kwargs: Any) -> None:
    try:
        hf_hub_download(source, name, revision=revision, **hub_kwargs)
    except RemoteEntryNotFoundError:
        return
    except LocalEntryNotFoundError as error:
        # A mirror's 404 may lack the Hub's headers, and the client then reports a failed connection.
        answer = error.__cause__
        if not isinstance(answer, HfHubHTTPError) or answer.response.status_code != HTTPStatus.NOT_FOUND:
            raise


class TowerPlace(NamedTuple):
    """Where a tower's files are: a folder or a Hub id, and what `from_pretrained` needs to reach them."""

    source: str
    options: Mapping[str, Any]

    def file(self, name: str) -> str:
        options = dict(self.options)
        return tower_file(self.source, options.pop("revision", None), name, **options)

    def tokenizer(self) -> PreTrainedTokenizerBase:
        with _fetching("the tokenizer", self.source):
            tokenizer = AutoTokenizer.from_pretrained(self.source, **self.options)
            if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers gives an empty one, with no error
                raise FileNotFoundError("its vocabulary is missing")
        return tokenizer


class TowerPlaces(NamedTuple):
    """Finds the parts that load only when they are needed: the towers' text halves, and DINOv2 for taught words."""

    access: Mapping[str, Any]  # the Hub options that the model was loaded with
    # A checkpoint that was saved `with_towers` has these parts in subfolders, each named as its tower is in the config.
    checkpoint: TowerPlace | None = None

    def find(self, config: OctoBertConfig, tower: str) -> TowerPlace | None:
        if self.checkpoint is not None:
            subfolder = "/".join(filter(None, [self.checkpoint.options.get("subfolder"), tower]))
            options = {**self.checkpoint.options, "subfolder": subfolder}
            quiet = {"_raise_exceptions_for_missing_entries": False, "_raise_exceptions_for_connection_errors": False}
            if cached_file(self.checkpoint.source, SAFE_WEIGHTS_NAME, **options, **quiet):
                return TowerPlace(self.checkpoint.source, options)
        if getattr(config, tower) is None:
            return None
        return TowerPlace(getattr(config, tower), {**self.access, "revision": getattr(config, f"{tower}_revision")})


def read_tensors(file: str, names: Iterable[str] | None = None) -> dict[str, Tensor]:
    try:
        with safe_open(file, "pt") as tensors:
            return {name: tensors.get_tensor(name) for name in (tensors.keys() if names is None else names)}
    except SafetensorError as error:
        raise OSError(f"{file}: damaged, or not the weights expected ({error})") from error


def read_weights(source: str, variant: str | None = None, **hub_kwargs: Any) -> dict[str, Tensor]:
    """A checkpoint's own, from one file or from shards."""
    suffix = f".{variant}" if variant else ""
    quiet = {"_raise_exceptions_for_missing_entries": False}
    file = cached_file(source, f"model{suffix}.safetensors", **hub_kwargs, **quiet)
    if file:
        return read_tensors(file)
    index = cached_file(source, f"model.safetensors.index{suffix}.json", **hub_kwargs, **quiet)
    if not index:
        raise OSError(f"{source}: has no model{suffix}.safetensors")
    shard_of_key = json.loads(Path(index).read_bytes())["weight_map"]
    weights: dict[str, Tensor] = {}
    for shard in sorted(set(shard_of_key.values())):
        weights |= read_tensors(cached_file(source, shard, **hub_kwargs))
    return weights


def stock_weights(config: OctoBertConfig, keys: Iterable[str], **hub_kwargs: Any) -> dict[str, Tensor]:
    """Read these keys of the model's state from the towers' own files, and nothing else from them."""
    stored_names: dict[str, dict[str, str]] = defaultdict(dict)  # by tower, and then by key
    for key in keys:
        tower, _, name = key.partition(".")
        stored_names[tower][key] = _stored_name(tower, name)
    weights: dict[str, Tensor] = {}
    for tower, names in stored_names.items():
        source = getattr(config, tower)
        if source is None:
            raise OSError(f"the checkpoint has no weights for its {tower}, and its config does not say where they are")
        file = weights_file(source, getattr(config, f"{tower}_revision"), **hub_kwargs)
        tensors = read_tensors(file, set(names.values()))
        weights |= {key: tensors[name] for key, name in names.items()}
    return weights


def _stored_name(tower: str, name: str) -> str:
    """What the tower's own file calls a weight."""
    if tower == "text_tower" and not name.startswith(("roberta.", "lm_head.")):  # This RoBERTa has no head.
        return f"roberta.{name}"
    if tower == "naming_tower" and name.startswith("head."):
        return f"vision_model.{name}"
    if name.startswith("dinov2."):
        for ours, stored in _DINOV2_STORED.items():
            name = name.replace(ours, stored)
        return name.removeprefix("dinov2.")
    return _TIED.get(name, name)
