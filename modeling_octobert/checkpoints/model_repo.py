"""A model's repository: its weights, code, processor, pipeline and card."""

from pathlib import Path

from ..model.modeling import OctoBertForGroundedMaskedLM
from ..model.processing import OctoBertProcessor
from ..model.tower_weights import TOWERS
from .budget import FILE, read_budget, write_budget
from .loading import DEFAULT_CHECKPOINT, NAIVE_CHECKPOINT, load_checkpoint
from .model_card import model_card, shipped_card

OUTDATED = (FILE,)


def write_model(source: str, folder: Path, name: str) -> None:
    """Loaded and saved anew: the weights are checked, the code is this release's, and a run's other files stay out."""
    model, processor = load_checkpoint(source)
    save_portable(model, processor, source, folder)
    if Path(source).resolve() in (Path(DEFAULT_CHECKPOINT).resolve(), Path(NAIVE_CHECKPOINT).resolve()):
        card = shipped_card(model.config, name)
    else:
        card = model_card(model.config, name, read_budget(source))
    (folder / "README.md").write_text(card, encoding="utf-8")


def save_portable(model: OctoBertForGroundedMaskedLM, processor: OctoBertProcessor, source: str, folder: Path) -> None:
    """Save for another machine. Towers from local folders go in whole, and the config forgets where they were."""
    places = {tower: getattr(model.config, tower) for tower in TOWERS}
    local = [tower for tower, place in places.items() if place and (Path(place).is_absolute() or Path(place).is_dir())]
    model.save_pretrained(folder, with_towers=bool(local))  # It reads the towers' text halves from where they are.
    model.config.update(dict.fromkeys(local))
    model.config.save_pretrained(folder)
    processor.save_pretrained(folder)
    budget = read_budget(source)
    if budget:
        write_budget(folder, budget)
