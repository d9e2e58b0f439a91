import pytest
import torch
from transformers import Dinov2Config, Dinov2Model


@pytest.fixture(scope="session")
def toy_look_tower(tmp_path_factory):
    """Random, and as wide as the real one. Its states are large, so that they outweigh the real one's mean."""
    folder = tmp_path_factory.mktemp("dinov2")
    torch.manual_seed(0)
    tower = Dinov2Model(Dinov2Config(hidden_size=384, num_hidden_layers=1, num_attention_heads=2, mlp_ratio=1))
    tower.layernorm.weight.data *= 100
    tower.save_pretrained(folder)
    return str(folder)
