import json
import math
import subprocess
import sys

import pytest
import torch
from test_training import history, weights
from transformers import AutoModel, AutoProcessor, pipeline

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def test_the_gpu_agrees_with_the_cpu(checkpoint, photo):
    model, processor = AutoModel.from_pretrained(checkpoint), AutoProcessor.from_pretrained(checkpoint)
    phrases = [[{"start": 0, "end": 8, "boxes": [[5, 5, 35, 40]]}], []]
    inputs = processor(
        images=[photo, photo.resize((40, 90))], text=["A <mask>.", "A red dog is here."], phrases=phrases
    )
    inputs["labels"] = inputs.input_ids.where(inputs.attention_mask.bool(), -100)
    on_cpu = model(**inputs)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        on_gpu = model.cuda()(**inputs.to("cuda"))
    for name in ("loss", "logits", "pred_boxes"):
        torch.testing.assert_close(on_gpu[name].cpu(), on_cpu[name], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("precision", ["--fp16", "--bf16"])
def test_mixed_precision_training_and_predicting(pretrain_flags, octobert, recipe, flickr, tmp_path, precision):
    options = [precision, "--use_cpu", "false", "--activation_checkpointing", "--max_steps", 20]
    # In a process of its own: accelerate keeps one device for a process, and the other tests chose the CPU.
    subprocess.run(
        [sys.executable, "-m", "hub_scripts.pretrain", *pretrain_flags(recipe, tmp_path, *options)], check=True
    )
    assert math.isfinite(history(tmp_path)[-2]["eval_log_ppl"])
    assert all(value.isfinite().all() for value in weights(tmp_path).values())
    _, out, _ = octobert("predict", flickr / "images/100.jpg", "A <mask>.", "--model", tmp_path, "--json")
    assert json.loads(out)["masks"][0]["words"]


def test_a_batch_in_half_precision_agrees_with_the_cpu(pipes, checkpoint, recipe, photo):
    rows = [
        {"image": photo.rotate(90 * turn, expand=True), "text": "A <mask>.", "targets": ["dog"]} for turn in range(4)
    ]
    on_gpu = pipeline("grounded-fill-mask", model=str(checkpoint))
    assert on_gpu.device.type == "cuda" and on_gpu.predictor.backend.precision in ("bfloat16", "float16")
    found, exact = ([r["masks"][0]["target"]["log_ppl"] for r in pipe(rows)] for pipe in (on_gpu, pipes[recipe]))
    assert found == pytest.approx(exact, abs=0.1)
