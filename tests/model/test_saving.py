"""A save that fails spoils nothing, and a pushed pipeline is whole. Uploads go to a mock."""

import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import create_autospec

import pytest
from huggingface_hub import HfApi

from modeling_octobert import GroundedFillMaskPipeline
from modeling_octobert.checkpoints.loading import load_checkpoint
from modeling_octobert.model import saving


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture
def folder(checkpoints, tmp_path):
    return shutil.copytree(checkpoints["compact"], tmp_path / "model", ignore=shutil.ignore_patterns("checkpoint-*"))


@pytest.mark.parametrize("saved", ["model", "pipeline"])
def test_a_failed_save_leaves_the_folder_that_the_model_came_from(folder, monkeypatch, saved):
    model, processor = load_checkpoint(folder)
    before = contents(folder)
    model.config.dropout = 0.25

    def fail(tensors, file, *args, **kwargs):
        Path(file).write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr("transformers.modeling_utils.safe_save_file", fail)
    owner = model if saved == "model" else GroundedFillMaskPipeline(model=model, processor=processor, device="cpu")
    with pytest.raises(OSError, match="No space"):
        owner.save_pretrained(folder)
    assert contents(folder) == before


def test_shards_take_the_place_of_whole_weights_and_back(pipe, folder):
    (folder / "model.fp16.safetensors").write_bytes(b"another variant")
    pipe.save_pretrained(folder, max_shard_size="100KB")
    assert not (folder / "model.safetensors").exists()
    load_checkpoint(folder)
    pipe.save_pretrained(folder)
    assert sorted(file.name for file in folder.glob("*.safetensors*")) == [
        "model.fp16.safetensors",
        "model.safetensors",
    ]


def test_a_pushed_pipeline_is_a_repository_that_loads(pipe, tmp_path, monkeypatch):
    def upload_folder(*, repo_id, folder_path, allow_patterns, commit_message):
        (tmp_path / repo_id).mkdir(parents=True)
        for name in allow_patterns:
            shutil.copy(folder_path / name, tmp_path / repo_id)

    api = create_autospec(HfApi, instance=True)
    api.create_repo.side_effect = lambda name, **_: SimpleNamespace(repo_id=f"me/{name}")
    api.upload_folder.side_effect = upload_folder
    monkeypatch.setattr(saving, "HfApi", lambda token: api)
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy/notes.txt").write_text("my own")
    pipe.save_pretrained(tmp_path / "toy", push_to_hub=True, private=True, commit_message="First")
    api.create_repo.assert_called_once_with("toy", private=True, exist_ok=True)
    load_checkpoint(tmp_path / "me/toy")
    assert set(contents(tmp_path / "toy")) - set(contents(tmp_path / "me/toy")) == {"notes.txt"}
    assert (tmp_path / "me/toy/pipeline.py").exists()
