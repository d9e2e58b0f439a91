"""What shapes a stored result, besides its inputs and settings."""

from importlib.metadata import version

import torch

_LIBRARIES = ("torch", "transformers", "pillow")


def environment(device: torch.device) -> dict[str, str]:
    return {"device": device.type} | {library: version(library) for library in _LIBRARIES}
