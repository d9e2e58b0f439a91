"""The encoder and the two decoders, which all recipes share."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedConfig
from transformers.modeling_layers import GradientCheckpointingLayer

from .tensors import Embedded, Queries

_FEW_KEYS = 128


class ByteDropout(nn.Dropout):
    """Dropout at the nearest 256th, from eight draws at a time. Drawing singly takes a fifth of a step on a CPU."""

    def forward(self, states: Tensor) -> Tensor:
        cut = round(256 * self.p)
        if not (self.training and cut):
            return states
        if not (states.is_cpu or states.is_cuda):  # other devices may draw no 64-bit integers
            return functional.dropout(states, cut / 256)
        words = torch.empty(states.numel() // 8 + 1, dtype=torch.int64, device=states.device).random_(-(2**63), None)
        draws = words.view(torch.uint8)[: states.numel()].view(states.shape)
        kept = draws.clamp_(cut - 1, cut).sub_(cut - 1)  # 0 or 1; comparing and casting booleans is slower
        return states * kept.to(states.dtype).mul_(256 / (256 - cut))


class LayerStyle(NamedTuple):
    pre_norm: bool
    activation: Callable[[Tensor], Tensor]
    dropout: type[nn.Dropout]
    inner_dropout: bool  # on attention weights and inside the feed-forward block too


def padding_bias(mask: Tensor) -> Tensor:
    """(batch, keys) of real keys to an attention bias."""
    return torch.where(mask, 0.0, -torch.inf)[:, None, None]


def _plus(states: Tensor, positions: Tensor | None) -> Tensor:
    return states if positions is None else states + positions


class Attention(nn.Module):
    def __init__(self, config: PreTrainedConfig, dropout: float) -> None:
        super().__init__()
        self.heads = config.num_attention_heads
        self.dropout = dropout
        self.in_proj: nn.Linear | nn.ModuleList = nn.Linear(config.hidden_size, 3 * config.hidden_size)
        self.out_proj = nn.Linear(config.hidden_size, config.hidden_size)

    def forward(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in self._project(query, key, value))
        bias, dropout = None if bias is None else bias.to(q.dtype), self.dropout if self.training else 0.0
        if q.is_cpu and q.requires_grad and k.shape[2] <= _FEW_KEYS:  # the fused kernels' gradients are slower here
            scores = (q * q.shape[-1] ** -0.5) @ k.mT
            mixed = functional.dropout((scores if bias is None else scores + bias).softmax(dim=-1), dropout) @ v
        else:
            mixed = functional.scaled_dot_product_attention(q, k, v, bias, dropout)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))

    def _project(self, *inputs: Tensor) -> Iterable[Tensor]:
        if isinstance(self.in_proj, nn.ModuleList):  # in a fast copy
            return (layer(states) for layer, states in zip(self.in_proj, inputs, strict=True))
        return map(functional.linear, inputs, self.in_proj.weight.chunk(3), self.in_proj.bias.chunk(3))


class Layer(GradientCheckpointingLayer):
    """Self-attention, attention to a memory if it is a decoder's layer, and a feed-forward block."""

    def __init__(self, config: PreTrainedConfig, style: LayerStyle, decoder: bool) -> None:
        super().__init__()
        self.style = style
        inner_dropout = config.dropout if style.inner_dropout else 0.0
        self.self_attention = Attention(config, inner_dropout)
        self.self_norm = nn.LayerNorm(config.hidden_size)
        if decoder:
            self.cross_attention = Attention(config, inner_dropout)
            self.cross_norm = nn.LayerNorm(config.hidden_size)
        self.expand = nn.Linear(config.hidden_size, config.intermediate_size)
        self.contract = nn.Linear(config.intermediate_size, config.hidden_size)
        self.feed_forward_norm = nn.LayerNorm(config.hidden_size)
        self.inner_dropout = style.dropout(inner_dropout)
        self.dropout = style.dropout(config.dropout)

    def forward(
        self,
        states: Tensor,
        positions: Tensor | None,
        self_bias: Tensor | None,
        memory: Tensor | None = None,
        memory_positions: Tensor | None = None,
        cross_bias: Tensor | None = None,
    ) -> Tensor:
        def attend_self(x: Tensor) -> Tensor:
            placed = _plus(x, positions)
            return self.self_attention(placed, placed, x, self_bias)

        states = self._add(states, self.self_norm, attend_self)
        if memory is not None:
            keys = _plus(memory, memory_positions)
            states = self._add(
                states, self.cross_norm, lambda x: self.cross_attention(_plus(x, positions), keys, memory, cross_bias)
            )
        return self._add(
            states,
            self.feed_forward_norm,
            lambda x: self.contract(self.inner_dropout(self.style.activation(self.expand(x)))),
        )

    def _add(self, states: Tensor, norm: nn.Module, branch: Callable[[Tensor], Tensor]) -> Tensor:
        if self.style.pre_norm:
            return states + self.dropout(branch(norm(states)))
        return norm(states + self.dropout(branch(states)))


class _Stack(nn.Module):
    def __init__(self, config: PreTrainedConfig, style: LayerStyle, depth: int, decoder: bool) -> None:
        super().__init__()
        self.gradient_checkpointing = False
        self.layers = nn.ModuleList(Layer(config, style, decoder) for _ in range(depth))
        self.norm = nn.LayerNorm(config.hidden_size) if decoder or style.pre_norm else nn.Identity()


class Encoder(_Stack):
    """Fuses the photo and the caption."""

    def __init__(self, config: PreTrainedConfig, style: LayerStyle) -> None:
        super().__init__(config, style, config.encoder_layers, decoder=False)

    def forward(self, embedded: Embedded) -> Tensor:
        states = embedded.states
        for layer in self.layers:
            states = layer(states, embedded.positions, embedded.bias)
        return self.norm(states)


class ObjectDecoder(_Stack):
    """Turns queries into objects, and returns them after each layer: (layers, batch, objects, hidden)."""

    def __init__(self, config: PreTrainedConfig, style: LayerStyle) -> None:
        super().__init__(config, style, config.object_decoder_layers, decoder=True)

    def forward(self, queries: Queries, memory: Tensor, memory_positions: Tensor | None) -> Tensor:
        states, objects = queries.states, []
        for layer in self.layers:
            states = layer(states, queries.positions, queries.self_bias, memory, memory_positions, queries.cross_bias)
            objects.append(self.norm(states))
        return torch.stack(objects)


class TextDecoder(_Stack):
    """Lets the caption's tokens read the perceived objects."""

    def __init__(self, config: PreTrainedConfig, style: LayerStyle) -> None:
        super().__init__(config, style, config.text_decoder_layers, decoder=True)
        self.object_layer = 0 if config.released_quirks else -1

    def forward(self, text: Tensor, text_bias: Tensor | None, objects: Tensor) -> Tensor:
        for layer in self.layers:
            text = layer(text, None, text_bias, objects[self.object_layer])
        return self.norm(text)
