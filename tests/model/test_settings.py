"""What a config builds when it is given nothing, and sizes that a tower cannot take."""

import pytest
import torch
import toys

from modeling_octobert import OctoBertConfig, OctoBertForGroundedMaskedLM
from modeling_octobert.training.fresh_model import ModelSettings, fresh_config, fresh_model


def test_an_empty_config_builds_todays_network():
    with torch.device("meta"):
        model = OctoBertForGroundedMaskedLM(OctoBertConfig())
    assert model.open_vocabulary is not None and model.naming_tower is not None
    assert (model.config.num_proposals, model.config.num_nouns) == (96, 1500)
    assert OctoBertConfig(recipe="naive").word_head_size == 384


def test_a_setting_that_an_old_config_lacks_has_its_old_value():
    config = OctoBertConfig(format_version=1)
    assert (config.word_list_size, config.num_proposals, config.box_refinement) == (0, 0, 1)


@pytest.mark.parametrize("recipe", ["compact", "naive"])
def test_an_image_size_that_the_patches_do_not_divide_is_refused(towers, photo, recipe):
    settings = ModelSettings(recipe, toys.model_config(towers, recipe), image_size=70)
    model, processor = fresh_model(fresh_config(settings), settings)
    with pytest.raises(ValueError, match=r"multiple of this model's patch of \d+, got 70; take 64 or"):
        model(**processor(images=photo, text="A <mask>."))
