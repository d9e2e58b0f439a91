"""Loads a checkpoint for the commands."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import torch
from transformers import AutoConfig, PreTrainedConfig
from transformers.utils import CONFIG_NAME

from ..model.configuration import OctoBertConfig
from ..model.modeling import OctoBertForGroundedMaskedLM
from ..model.processing import OctoBertProcessor

DEFAULT_CHECKPOINT = str(Path(__file__).parent.parent / "pretrained")

_chosen_device: ContextVar[torch.device | None] = ContextVar("device", default=None)


@contextmanager
def using_device(name: str) -> Iterator[None]:
    """Whatever is loaded meanwhile goes to this device."""
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"--device {name}: this machine has no such device; it has {best_device()}") from error
    token = _chosen_device.set(torch.device(name))
    try:
        yield
    finally:
        _chosen_device.reset(token)


def best_device() -> torch.device:
    return _chosen_device.get() or torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def read_config(source: str | os.PathLike[str]) -> PreTrainedConfig:
    """Of any model, from a folder or a Hub id. No code of the checkpoint's is run."""
    if Path(source).is_file():
        raise ValueError(f"{source}: a model is a folder, not a file; the authors' .pth files need `octobert convert`")
    if Path(source).is_dir() and not Path(source, "config.json").exists():
        raise FileNotFoundError(f"{source}: holds no model (no config.json); has its training finished?")
    try:
        return AutoConfig.from_pretrained(source, trust_remote_code=False)
    except Exception as error:  # the HTTP library's errors too
        if Path(source).exists():
            raise
        raise FileNotFoundError(f"{source}: no such folder, and no model of that id could be fetched") from error


def read_octobert_config(source: str | os.PathLike[str]) -> OctoBertConfig:
    if not isinstance(config := read_config(source), OctoBertConfig):
        raise ValueError(f"{source}: is a {config.model_type} model, not an OctoBERT")
    return config


def folder_digest(folder: str | os.PathLike[str]) -> str:
    """Tells one saved model from another, by its settings and its weights."""
    digest = hashlib.sha256()
    for file in [Path(folder, CONFIG_NAME), *sorted(Path(folder).glob("*.safetensors"))]:
        with file.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()[:16]


def check_outside(output: Path, source: str) -> None:
    if Path(source).is_dir() and output.resolve().is_relative_to(Path(source).resolve()):
        raise ValueError(f"{output}: lies in the model that it is made from, which is never changed; choose another")


def load_checkpoint(source: str | os.PathLike[str]) -> tuple[OctoBertForGroundedMaskedLM, OctoBertProcessor]:
    """An OctoBERT, on the GPU if there is one."""
    config, processor = read_octobert_config(source), OctoBertProcessor.from_pretrained(source)
    return OctoBertForGroundedMaskedLM.from_pretrained(source, config=config).to(best_device()), processor
