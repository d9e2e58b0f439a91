import copy
import json

import pytest
import torch
from torch import nn

from modeling_octobert import GroundedFillMaskPipeline, precision
from modeling_octobert.fast_layers import Int8Linear
from modeling_octobert.towers import Towers

CPU = torch.device("cpu")
needs_onednn = pytest.mark.skipif(not precision._has_onednn(CPU), reason="needs an x86 CPU with AVX2")


def error(found, exact):
    return float((found - exact).norm() / exact.norm())


@needs_onednn
def test_int8_keeps_small_channels_beside_a_huge_one_and_ignores_its_batch():
    torch.manual_seed(0)
    layer, states = nn.Linear(96, 40), torch.randn(3, 7, 96)
    states[..., 5] = 80
    with torch.no_grad():
        layer.weight[:, 5] = 0
        fast = Int8Linear(layer)
        assert error(fast(states), layer(states)) < 0.06
        torch.testing.assert_close(fast(states[1:2]), fast(states)[1:2], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("bits", "bound"), [("float32", 1e-5), ("bfloat16", 0.03), pytest.param("int8", 0.08, marks=needs_onednn)]
)
def test_a_twin_agrees_with_its_network_and_leaves_it_alone(pipes, recipe, bits, bound):
    torch.manual_seed(0)
    tower = copy.deepcopy(next(pipes[recipe].model.vision_tower.children()))
    for norm in (layer for layer in tower.modules() if isinstance(layer, nn.BatchNorm2d)):
        norm.running_mean.normal_(0, 0.2), norm.running_var.uniform_(0.5, 2)
    before, pixels = copy.deepcopy(tower.state_dict()), torch.randn(2, 3, 64, 64)
    options = {"interpolate_pos_encoding": True} if recipe == "compact" else {}
    twin = precision.lowered(tower, bits, [""], plain=False)
    with torch.no_grad():
        assert error(twin(pixels, **options)[0].float(), tower(pixels, **options)[0]) < bound
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in twin.modules())
    torch.testing.assert_close(tower.state_dict(), before, atol=0, rtol=0)


@needs_onednn
def test_auto_takes_int8_only_for_compact_without_bfloat16(pipes, monkeypatch):
    def chosen(recipe, asked="auto"):
        return Towers(pipes[recipe].model, pipes[recipe].processor, asked)

    monkeypatch.setattr(precision, "_has_bfloat16", lambda device: True)
    assert chosen("compact").precision == chosen("paper").precision == "bfloat16"
    monkeypatch.setattr(precision, "_has_bfloat16", lambda device: False)
    assert (chosen("compact").precision, chosen("paper").precision) == ("int8", "float32")
    assert chosen("paper").vision_tower is not pipes["paper"].model.vision_tower
    assert chosen("paper", "float32").vision_tower is pipes["paper"].model.vision_tower


def test_int8_is_refused_off_x86():
    with pytest.raises(ValueError, match="int8 needs an x86 CPU"):
        precision.choose_precision("int8", torch.device("cuda"))


def test_rows_in_a_batch_as_on_a_gpu_get_their_own_answers(pipes, recipe, photo, monkeypatch):
    pipe, other = pipes[recipe], photo.rotate(90, expand=True)
    rows = [
        {"image": image, "text": text, "targets": ["dog"]}
        for image in (photo, other, photo.rotate(180), photo)
        for text in ("A <mask>.", "A red <mask> is here.")
    ]
    alone = [result["masks"][0] for result in pipe(rows, top_k=2)]
    monkeypatch.setattr(GroundedFillMaskPipeline, "_rows_at_once", lambda self, size=None: 6)
    batched = GroundedFillMaskPipeline(model=pipe.model, processor=pipe.processor, device="cpu", precision="float32")
    sizes = []
    hook = pipe.model.register_forward_pre_hook(lambda _, a, kw: sizes.append(len(kw["input_ids"])), with_kwargs=True)
    together = [result["masks"][0] for result in batched(rows, top_k=2)]
    hook.remove()
    assert max(sizes) >= 6
    for one, many in zip(alone, together, strict=True):
        assert many["target"] == pytest.approx(one["target"], abs=1e-4)
        assert [word["word"] for word in many["words"]] == [word["word"] for word in one["words"]]
        assert [box["box"] for box in many["boxes"]] == [pytest.approx(box["box"], abs=1) for box in one["boxes"]]
    with pytest.raises(ValueError, match="row 3: the caption has no <mask>"):
        batched([*rows[:3], {"image": photo, "text": "A dog."}])


def test_a_faulty_line_spoils_no_other_of_its_batch(octobert, checkpoints, flickr, tmp_path, monkeypatch):
    monkeypatch.setattr(GroundedFillMaskPipeline, "_rows_at_once", lambda self, size=None: 3)
    rows = [{"image": str(flickr / "images/100.jpg"), "text": "A <mask>."}] * 5
    rows[1] = {"image": "absent.jpg", "text": "A <mask>."}
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    status, out, err = octobert(
        "predict", "--input", tmp_path / "rows.jsonl", "--json", "--model", checkpoints["compact"]
    )
    assert status == 1 and "line 2" in err
    assert ["error" in json.loads(line) for line in out.splitlines()] == [False, True, False, False, False]


def test_the_default_path_answers_nearly_as_the_exact_one_with_or_without_a_mask(pipes, recipe, photo):
    exact = pipes[recipe]
    fast = GroundedFillMaskPipeline(model=exact.model, processor=exact.processor, device="cpu")
    row = {"image": photo, "text": "A red <mask> is here.", "targets": ["dog"]}
    found, wanted = (pipe(row)["masks"][0]["target"]["log_ppl"] for pipe in (fast, exact))
    assert found == pytest.approx(wanted, abs=0.05)
    assert fast({"image": photo, "text": "A red dog.", "phrases": ["dog"]})["phrases"][0]["text"] == "dog"
