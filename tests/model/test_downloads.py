"""A first run whose download of a tower fails, or stops half-way. The Hub is a server on loopback."""

from pathlib import Path

import pytest
import toys
from huggingface_hub import constants
from local_hub import COMMIT, local_hub

from modeling_octobert import OctoBertForGroundedMaskedLM
from modeling_octobert.training.fresh_model import ModelSettings, fresh_config, fresh_model

TOWERS = [
    ("compact", "text_tower"),
    ("compact", "vision_tower"),
    ("compact", "naming_tower"),
    ("compact", "look_tower"),
    ("naive", "vision_tower"),
]


@pytest.fixture(scope="module")
def thin(towers, toy_look_tower, tmp_path_factory):
    """For each recipe a saved model that names its towers by Hub ids, and the folder that each id stands for."""
    models = {}
    for recipe in ("compact", "naive"):
        settings = ModelSettings(recipe, toys.model_config(towers, recipe, look_tower=toy_look_tower), 64)
        model, _ = fresh_model(fresh_config(settings), settings)
        folder = tmp_path_factory.mktemp(recipe)
        model.save_pretrained(folder)
        names = [tower for owner, tower in TOWERS if owner == "compact" and getattr(model.config, tower)]
        repos = {f"toy/{tower}": Path(getattr(model.config, tower)) for tower in names}
        for tower in names:
            model.config.update({tower: f"toy/{tower}", f"{tower}_revision": COMMIT})
        model.config.save_pretrained(folder)
        models[recipe] = folder, repos
    return models


@pytest.fixture
def hub(tmp_path):
    with local_hub(tmp_path / "cache") as hub:
        yield hub


def use_every_part(folder, cache):
    model = OctoBertForGroundedMaskedLM.from_pretrained(folder, cache_dir=str(cache))
    model.look_tower()
    if model.config.recipe == "compact":
        return [model.text_sides().owl("dog").tolist(), model.text_sides().siglip("dog").tolist()]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["refused", "cut"])
@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
@pytest.mark.parametrize(("recipe", "tower"), TOWERS)
def test_a_broken_download_is_named_and_the_next_run_ends_it(thin, hub, tmp_path, recipe, tower, name, fault):
    folder, hub.repos = thin[recipe]
    hub.faults[f"toy/{tower}", name] = fault
    with pytest.raises(OSError, match=rf"^cannot get {name} of toy/{tower} \(.*run the command again to go on$"):
        use_every_part(folder, tmp_path / "cache")
    hub.faults.clear()
    whole = set(hub.downloads) - {(f"toy/{tower}", name)}
    hub.downloads.clear()
    use_every_part(folder, tmp_path / "cache")
    assert not whole & set(hub.downloads)


@pytest.mark.parametrize("recipe", ["compact", "naive"])
def test_a_mirror_that_gives_a_bare_404_for_a_missing_file_serves_the_towers(thin, hub, tmp_path, recipe):
    folder, hub.repos = thin[recipe]
    expected = use_every_part(folder, tmp_path / "from-hub")
    hub.is_mirror = True
    assert use_every_part(folder, tmp_path / "from-mirror") == expected


def test_once_a_model_has_loaded_its_text_halves_need_no_network(thin, hub, tmp_path, monkeypatch):
    folder, hub.repos = thin["compact"]
    model = OctoBertForGroundedMaskedLM.from_pretrained(folder)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for side in (model.text_sides().owl, model.text_sides().siglip):
        assert side("dog").tolist() != side("car").tolist()


@pytest.mark.parametrize("tower", ["vision_tower", "naming_tower"])
def test_a_cache_with_weights_and_no_tokenizer_gives_no_wrong_vector(thin, hub, tmp_path, tower):
    """As a download of release 0.2 left it, which took the weights first."""
    folder, hub.repos = thin["compact"]
    expected = use_every_part(folder, tmp_path / "cache")
    cached = tmp_path / "cache" / f"models--toy--{tower}"
    (cached / "snapshots" / COMMIT / "tokenizer.json").resolve().unlink()
    (cached / "snapshots" / COMMIT / "tokenizer.json").unlink(missing_ok=True)
    hub.faults[f"toy/{tower}", "tokenizer.json"] = "refused"
    with pytest.raises(OSError, match=f"^cannot get .*tokenizer.* of toy/{tower}"):
        use_every_part(folder, tmp_path / "cache")
    hub.faults.clear()
    assert use_every_part(folder, tmp_path / "cache") == expected


@pytest.mark.parametrize("tower", ["text_tower", "vision_tower"])
@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_the_paper_recipe_starts_after_a_broken_download(towers, hub, tower, name):
    config = toys.model_config(towers, "paper")
    hub.repos["toy/tower"] = Path(config[tower])
    hub.faults["toy/tower", name] = "cut"
    settings = ModelSettings("paper", config | {tower: "toy/tower"})
    with pytest.raises(OSError, match=f"^cannot get {name} of toy/tower"):
        fresh_model(fresh_config(settings), settings)
    hub.faults.clear()
    model, _ = fresh_model(fresh_config(settings), settings)
    assert getattr(model.config, f"{tower}_revision") == COMMIT
