"""A model that is given by its Hub id, from a server on loopback."""

import json
import shutil

import pytest
from local_hub import local_hub

from modeling_octobert.checkpoints.loading import DEFAULT_CHECKPOINT, folder_digest, read_config


@pytest.fixture
def hub(tmp_path):
    with local_hub(tmp_path / "cache") as hub:
        hub.repos["lab/model"] = tmp_path / "repo"
        (tmp_path / "repo").mkdir()
        shutil.copy(f"{DEFAULT_CHECKPOINT}/config.json", tmp_path / "repo")
        yield hub


@pytest.mark.parametrize(
    ("source", "fault", "message"),
    [
        ("lab/model", "gated", "is a gated model; accept its terms"),
        ("lab/model", "refused", "could not be fetched from the Hub .*503"),
        ("lab/other", None, "no such folder, and the Hub has no such model"),
    ],
)
def test_the_true_cause_is_named(hub, source, fault, message):
    hub.faults["lab/model", "config.json"] = fault
    with pytest.raises(OSError, match=f"^{source}: .*{message}"):
        read_config(source)


def test_a_newer_format_asks_for_an_upgrade(hub):
    file = hub.repos["lab/model"] / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99}))
    with pytest.raises(ValueError, match=r"^lab/model: .*format 99.*upgrade octobert"):
        read_config("lab/model")


def test_results_name_the_weights_that_an_id_stood_for(hub, octobert, checkpoints, flickr):
    hub.repos["lab/model"] = checkpoints["compact"]
    out = octobert("predict", flickr / "images/100.jpg", "A <mask>.", "--model", "lab/model", "--json")[1]
    made_with = json.loads(out)["made_with"]
    assert (made_with["model"], made_with["model_digest"]) == ("lab/model", folder_digest(checkpoints["compact"]))


@pytest.mark.parametrize("fault", ["refused", "cut"])
@pytest.mark.parametrize("name", ["tokenizer.json", "model.safetensors"])
def test_a_broken_download_gets_one_line_and_the_next_run_ends_it(hub, octobert, checkpoints, flickr, name, fault):
    hub.repos["lab/model"] = checkpoints["compact"]
    hub.faults["lab/model", name] = fault
    command = "predict", flickr / "images/100.jpg", "A <mask>.", "--model", "lab/model"
    status, _, errors = octobert(*command)
    assert status == 1 and f"its {name} could not be fetched" in errors.splitlines()[-1]
    hub.faults.clear()
    status, _, errors = octobert(*command)
    assert status == 0, errors
