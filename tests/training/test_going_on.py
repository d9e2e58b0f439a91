"""Short runs, stopped runs, and runs that move to another machine."""

import json
import signal

import pytest
import torch
from safetensors.torch import load_file

from modeling_octobert.training.run_folder import RunFolder, mark_whole
from modeling_octobert.training.trainer import OctoBertTrainer


def test_a_run_of_one_step_changes_the_weights(octobert, pretrain_flags, tmp_path):
    biases = []
    for rate in (0, 0.1):
        flags = pretrain_flags("compact", tmp_path / str(rate), "--max_steps", 1, "--learning_rate", rate)
        assert octobert("pretrain", *flags)[0] == 0
        biases.append(load_file(tmp_path / str(rate) / "model.safetensors")["encoder.norm.bias"])
    assert not torch.equal(*biases)


def test_ctrl_c_saves_the_step_and_the_same_command_goes_on(octobert, pretrain_flags, tmp_path, monkeypatch):
    steps = []
    training_step = OctoBertTrainer.training_step

    def interrupted(self, *args, **kwargs):
        steps.append(self.state.global_step)
        if len(steps) == 2:
            signal.raise_signal(signal.SIGINT)
        return training_step(self, *args, **kwargs)

    monkeypatch.setattr(OctoBertTrainer, "training_step", interrupted)
    status, _, errors = octobert("pretrain", *pretrain_flags("compact", tmp_path))
    assert status == 130 and "Step 2 is saved" in errors
    assert octobert("pretrain", *pretrain_flags("compact", tmp_path))[0] == 0
    assert steps == [0, 1, 2, 3]


def test_only_an_unfinished_run_goes_on_elsewhere(tmp_path):
    mac = {"seed": 1, "device": "mps", "bf16": True, "torch": "2.13"}
    cpu = {"seed": 1, "device": "cpu", "bf16": False, "torch": "2.14"}
    run = RunFolder(tmp_path)
    run.claim(mac, overwrite=False)
    (tmp_path / "checkpoint-3").mkdir()
    mark_whole(tmp_path / "checkpoint-3")
    assert run.claim(cpu, overwrite=False) == str(tmp_path / "checkpoint-3")
    assert json.loads((tmp_path / "run.json").read_text())["earlier_machines"] == [
        {"device": "mps", "bf16": True, "torch": "2.13"}
    ]
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(FileExistsError, match="whose device is cpu"):
        run.claim(mac, overwrite=False)
