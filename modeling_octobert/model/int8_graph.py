"""Linear layers in 8 bits, as standard ONNX operators. `Int8Linear` explains the method."""

from importlib import import_module
from typing import Any

import numpy as np
from torch import Tensor

from .fast_layers import eight_bit_weight, rotation_for

OPSET = 20

Value = Any  # of `onnx_ir`, which is imported at first use: a checkpoint's copy of this file must load without it


class Int8Graph:
    """Collects nodes and weights. The names of its values begin with `prefix`."""

    def __init__(self, prefix: str = "int8") -> None:
        self.ir = import_module("onnx_ir")
        self.tape, self._prefix, self._count = self.ir.tape.Tape(), prefix, 0
        self._rounded: dict[Value, tuple[Value, Value]] = {}

    def _name(self) -> str:
        self._count += 1
        return f"{self._prefix}_{self._count}"

    def constant(self, values: Any) -> Value:
        array = values.detach().contiguous().numpy() if isinstance(values, Tensor) else np.asarray(values)
        return self.tape.initializer(self.ir.tensor(array), self._name())

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        """Inputs that are not values of the graph become constants."""
        values = [one if isinstance(one, self.ir.Value) else self.constant(one) for one in inputs]
        output = self.tape.op(kind, values, attributes)
        output.name = self._name()
        return output

    def linear(self, states: Value, weight: Tensor, bias: Any = None) -> Value:
        """`weight` is (outputs, inputs). Layers that read the same states round them once."""
        rotation = rotation_for(weight.shape[1])
        if states not in self._rounded:
            self._rounded[states] = self._round(states, rotation)
        rounded, step = self._rounded[states]
        whole, scales = eight_bit_weight(weight, rotation, paired=True)
        sums = self.op("MatMulInteger", rounded, whole.char().T, np.uint8(128))
        products = self.op("Mul", self.op("Mul", self.op("Cast", sums, to=self.ir.DataType.FLOAT), scales), step)
        return products if bias is None else self.op("Add", products, bias)

    def _round(self, states: Value, rotation: Tensor) -> tuple[Value, Value]:
        """Each token in bytes around 128, and its largest value."""
        mixed = self.op("MatMul", self.op("Reshape", states, [-1, len(rotation)]), rotation)
        mixed = self.op("Reshape", mixed, self.op("Shape", states), allowzero=1)
        high, low = (self.op(kind, mixed, [-1]) for kind in ("ReduceMax", "ReduceMin"))
        step = self.op("Mul", self.op("Max", high, self.op("Neg", low), np.float32(1e-12)), np.float32(1 / 127))
        return self.op("QuantizeLinear", self.op("Div", mixed, step), np.float32(1), np.uint8(128)), step
