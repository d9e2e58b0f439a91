"""The `paper` recipe's default path against its plain float32 one."""

from statistics import median

from PIL import Image
from transformers import set_seed

from modeling_octobert import GroundedFillMaskPipeline
from modeling_octobert.training.fresh_model import ModelSettings, fresh_config, fresh_model

from .cases import rows_by_photo
from .measuring import Setting, seconds, spread, table

_PHOTOS = 6
_SIZE = (1066, 800)
_TEST_STRIDE = 16


def paper(setting: Setting) -> str:
    set_seed(0)
    settings = ModelSettings("paper")
    model, processor = fresh_model(fresh_config(settings), settings)
    plain, fast = (
        GroundedFillMaskPipeline(model=model.eval(), processor=processor, precision=precision)
        for precision in ("float32", "auto")
    )
    photos = rows_by_photo(setting)
    large = [rows[0] | {"image": Image.open(rows[0]["image"]).resize(_SIZE)} for rows in photos[: _PHOTOS + 1]]
    slow, quick = zip(*[(seconds(plain, row), seconds(fast, row)) for row in large][1:], strict=True)

    # A photo's first case is new to the plain pipeline, so it costs what each of its cases would, case by case.
    sample = photos[::_TEST_STRIDE]
    each, together = zip(*[(len(r) * seconds(plain, r[0]), seconds(fast, r)) for r in sample], strict=True)
    cases = sum(map(len, sample))
    return (
        f"At full size, with untrained weights after the towers; the default here is "
        f"{fast.predictor.backend.precision}. The "
        f"second row is a sample of the seen test, {cases} cases on {len(sample)} photos. Its plain path encodes the "
        "photo for each case, and is timed on one case of each photo.\n\n"
    ) + table(
        ["", "Plain float32", "Default", "Ratio"],
        [
            ["A new photo of 800 x 1066", spread(slow), spread(quick), f"{median(slow) / median(quick):.1f}"],
            [
                "A case of the test, on average",
                *(f"{1000 * sum(times) / cases:.0f} ms" for times in (each, together)),
                f"{sum(each) / sum(together):.1f}",
            ],
        ],
    )
