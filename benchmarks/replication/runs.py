"""The experiments' commands. Each skips what its folder holds already."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from dataset_builder.gova_words import SUBSET_UNSEEN_WORDS
from hub_scripts.cli import main as octobert
from modeling_octobert.checkpoints.budget import read_budget
from modeling_octobert.evaluation import System, evaluate_system
from modeling_octobert.evaluation.results import SCORES
from modeling_octobert.evaluation.systems.sources import load_control, load_model
from modeling_octobert.model.recipe_naive import NAIVE

from .controls import BlankCaption, UsualBox

STAGES = ("comparison", "curves", "controls", "predictors", "fewshot")
SEEDS = (0, 1, 2)
STEPS = NAIVE.training.arguments["max_steps"]
CURVE_STEPS = (STEPS // 10, 3 * STEPS // 10, 6 * STEPS // 10)

GROUNDED = "grounded"
WITHOUT = "without"
FINE_TUNED = "fine-tuned"
CONTROLS = ("whole-photo", "top-region", "usual-box", "blank-caption")
SHOTS = 8

_FIRST_RUN = f"{GROUNDED}-{SEEDS[0]}"  # The curve, the controls and the predictors are of this run alone.
_FINE_TUNING_STEPS = STEPS // 4
_FINE_TUNING_RATE = 5e-4  # It was chosen for `compact`, on the tuning split.
_SEEN_PHOTOS = 60
_NEW_WORDS = SUBSET_UNSEEN_WORDS[:4]
# The paper's model learns where words point from boxes alone, and so does the shipped `naive`.
_FRESH = ("--recipe", "naive", "--model_config", json.dumps({"contrastive": False}))


@dataclass(frozen=True)
class Runs:
    """Each of `STAGES` is a method."""

    data: Path
    output: Path
    cache: Path
    precision: str
    norms: Path | None

    def comparison(self) -> None:
        """Pre-training with grounding, against pre-training without it, before and after a grounded fine-tuning."""
        for seed in SEEDS:
            self._train(f"{GROUNDED}-{seed}", STEPS, seed, *_FRESH, "--save_at", *CURVE_STEPS)
            self._train(f"{WITHOUT}-{seed}", STEPS, seed, *_FRESH, "--no_grounding")
            start = ("--init_from", self._model_folder(f"{WITHOUT}-{seed}"), "--learning_rate", _FINE_TUNING_RATE)
            other_seed = seed + len(SEEDS)  # With the same seed, it would meet its first batches again.
            self._train(f"{FINE_TUNED}-{seed}", _FINE_TUNING_STEPS, other_seed, *start)
            for kind in (GROUNDED, WITHOUT, FINE_TUNED):
                self._evaluate(f"{kind}-{seed}", self._model_folder(f"{kind}-{seed}"))

    def curves(self) -> None:
        for step in CURVE_STEPS:
            checkpoint = self._model_folder(_FIRST_RUN) / f"checkpoint-{step}"
            self._evaluate(f"step-{step}", checkpoint, "--splits", "seen_test")

    def controls(self) -> None:
        for name in CONTROLS:
            folder = self.output / "results" / name
            if not (folder / SCORES).exists():
                evaluate_system(self._control(name), self.data, folder, ["unseen_test"])

    def predictors(self) -> None:
        if not (self.output / "predictors").exists():
            norms = ["--norms", self.norms] if self.norms else []
            self._command("analyze", "predictors", self.output / "results" / _FIRST_RUN, *norms)

    def fewshot(self) -> None:
        """Each seed's models are taught with that seed's photos."""
        for seed in SEEDS:
            flags = f"--classes multi --names real --shots {SHOTS} --seeds {seed} --seen_photos {_SEEN_PHOTOS}".split()
            for name in (f"{GROUNDED}-{seed}", f"{FINE_TUNED}-{seed}"):
                model = ("--model", self._model_folder(name), "--name", name)
                self._command("fewshot", "fewshot", *model, *flags, "--words", *_NEW_WORDS)

    def _model_folder(self, name: str) -> Path:
        return self.output / "models" / name

    def _control(self, name: str) -> System:
        model = str(self._model_folder(_FIRST_RUN))
        if name == "usual-box":
            return UsualBox(self.data)
        if name == "blank-caption":
            return BlankCaption(load_model(model, self.precision, self.cache))
        return load_control(name, model, self.precision, self.cache)

    def _train(self, name: str, steps: int, seed: int, *flags: object) -> None:
        folder = self._model_folder(name)
        budget = read_budget(folder) if (folder / "config.json").exists() else None
        if budget is None:
            settings = ("--max_steps", steps, "--seed", seed, "--eval_strategy", "no")
            self._command("pretrain", f"models/{name}", *settings, *flags)
        elif budget["steps"] != steps:
            sys.exit(f"{folder}: was trained for {budget['steps']} steps, not {steps}; choose another --output")

    def _evaluate(self, name: str, model: Path, *flags: object) -> None:
        if not (self.output / "results" / name / SCORES).exists():
            self._command("evaluate", f"results/{name}", "--model", model, *flags)

    def _command(self, command: str, output: str, *flags: object) -> None:
        shared = ("--data", self.data, "--cache_dir", self.cache, "--precision", self.precision)
        arguments = [command, *flags, "--output", self.output / output, *shared]
        status = octobert([str(argument) for argument in arguments])
        if status:
            sys.exit(status)
