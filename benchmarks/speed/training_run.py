"""Times a short training run from raw photos and an empty cache, on one process for each core."""

import json
import re
import shutil
import sys
import time
from typing import Any

import torch

from .cases import rows_by_photo
from .measuring import OCTOBERT, Setting, cost, seconds
from .peer import Peer

STEPS = 700
PHOTOS, REGIONS, CAPTIONS, TRAINING = "Photos", "Ranker and regions", "Captions", "Training steps"

_PEER_CASES = 12
_BEGINNINGS = {  # what the command says as a stage begins
    PHOTOS: "Caching photos",
    REGIONS: r"Caching photos.* (\d+)/\1 ",
    CAPTIONS: "Caching captions",
    TRAINING: f" 0/{STEPS} ",
    "Background cases and saving": f" {STEPS}/{STEPS} ",
}


def timed_run(setting: Setting) -> dict[str, Any]:
    """The outcome is kept in the work folder, beside the run and its cache."""
    folder = setting.work / "training"
    if (kept := folder / "times.json").exists():
        return dict(json.loads(kept.read_bytes()))
    shutil.rmtree(folder, ignore_errors=True)
    peer, rows = Peer(), [rows[0] for rows in rows_by_photo(setting)[: _PEER_CASES + 1]]
    peer_times = [seconds(peer, row) for row in rows][1:]
    del peer

    starts = {"Preparing the data": time.perf_counter()}
    cost(*OCTOBERT, "prepare", setting.flickr30k, "--output", folder / "data")
    starts["Starting, and the tables of words"] = time.perf_counter()

    def note(line: str) -> None:
        for stage, begins in _BEGINNINGS.items():
            if re.search(begins, line):
                starts.setdefault(stage, time.perf_counter())

    processes = 2 ** min(6, torch.get_num_threads().bit_length() - 1)  # they must divide the batch
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node", str(processes)]
    launch += ["--master_addr", "127.0.0.1", "-m", "hub_scripts.pretrain", "--threads", "1"]
    launch += ["--max_steps", str(STEPS), "--eval_strategy", "no", "--use_cpu"]
    places = ["--data", f"{folder}/data", "--cache_dir", f"{folder}/cache", "--output_dir", f"{folder}/model"]
    memory = cost(*launch, *places, on_line=note).gigabytes
    ends = [*list(starts.values())[1:], time.perf_counter()]
    stages = {stage: end - start for (stage, start), end in zip(starts.items(), ends, strict=True)}
    outcome = {"peer": peer_times, "stages": stages, "gigabytes": memory, "processes": processes}
    kept.write_text(json.dumps(outcome, indent=2))
    return outcome
