"""Runs the large pre-trained networks in 16 bits where the processor is faster that way."""

import copy
from collections.abc import Sequence
from itertools import chain
from typing import TypeVar

import torch
from torch import nn
from transformers import PreTrainedModel

PRECISIONS = ("auto", "float32", "bfloat16", "float16")

Module = TypeVar("Module", bound=nn.Module)


def choose_precision(precision: str, device: torch.device) -> str:
    """What "auto" means on this device. Emulated bfloat16 would be slower than float32."""
    if precision not in PRECISIONS:
        raise ValueError(f"precision must be one of {', '.join(PRECISIONS)}, got {precision!r}")
    if precision != "auto":
        return precision
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    has = torch.cpu.get_capabilities()
    return "bfloat16" if device.type == "cpu" and (has.get("avx512_bf16") or has.get("amx_bf16")) else "float32"


def lowered(module: Module, precision: str, networks: Sequence[str] = ()) -> Module:
    """A twin whose pre-trained networks multiply in `precision`. Heads, norms and residuals stay as they are.

    `networks` defaults to the children that are transformers models, or else the module itself.
    """
    dtype = getattr(torch, precision)
    if next(module.parameters()).dtype == dtype:
        return module
    names = networks or [name for name, child in module.named_children() if isinstance(child, PreTrainedModel)] or [""]
    weights = {id(tensor): tensor for tensor in chain(module.parameters(), module.buffers())}  # shared, not copied
    for layer in chain.from_iterable(module.get_submodule(name).modules() for name in names):
        if isinstance(layer, nn.Linear | nn.Conv2d):  # cast once, not at each call
            weights |= {id(p): nn.Parameter(p.detach().to(dtype), requires_grad=False) for p in layer.parameters()}
    twin = copy.deepcopy(module, weights)
    for network in map(twin.get_submodule, names):
        network.forward = torch.autocast(next(network.parameters()).device.type, dtype)(network.forward)
    return twin
