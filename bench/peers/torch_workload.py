"""What the contenders in Python share: a layer in PyTorch, and the protocol of server.hpp."""

import json
import sys
from collections.abc import Callable
from typing import Any

import torch

Layer = dict[str, Any]
Run = Callable[[], torch.Tensor]
Timer = Callable[[], dict[str, Any]]
TOLERANCE = 2e-5


class Workload(torch.nn.Module):
    """A layer with random data. Inputs and outputs are in the order of their memory."""

    def __init__(self, layer: Layer, channels_last: bool) -> None:
        super().__init__()
        self.layer = layer
        self.op = layer["op"]
        self.last = channels_last and self.op.startswith("conv")
        inputs: list[tuple[int, ...]]
        weight: tuple[int, ...]
        if self.op == "gemm":
            batch, m, n, k = layer.get("batch", 1), layer["m"], layer["n"], layer["k"]
            inputs = [(batch, m, k), (batch, n, k) if layer.get("trans_b") else (batch, k, n)]
            weight, outputs = (1,), n
        elif self.op == "linear":
            inputs, weight, outputs = (
                [(layer["m"], layer["k"])],
                (layer["n"], layer["k"]),
                layer["n"],
            )
        else:
            shape, weight = layer["input"], layer["weight"]
            inputs = [(shape[0], *shape[2:], shape[1]) if self.last else shape]
            outputs = weight[0] if self.op == "conv" else weight[1] * layer.get("groups", 1)
        self.inputs = [torch.rand(shape) * 2 - 1 for shape in inputs]
        self.register_buffer("weight", torch.rand(weight) * 2 - 1)
        self.register_buffer("bias", torch.rand(outputs) if layer.get("bias") else None)

    def per_axis(self, key: str, default: int) -> list[int]:
        value = self.layer.get(key, default)
        values = value if isinstance(value, list) else [value]
        return values * (self.weight.dim() - 2) if len(values) == 1 else values

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        x = inputs[0]
        if self.op == "gemm":
            return x @ (inputs[1].mT if self.layer.get("trans_b") else inputs[1])
        weight = self.weight.to(x.dtype)
        bias = None if self.bias is None else self.bias.to(x.dtype)
        if self.op == "linear":
            return torch.nn.functional.linear(x, weight, bias)
        y = torch.convolution(
            x.movedim(-1, 1) if self.last else x,
            weight,
            bias,
            self.per_axis("stride", 1),
            self.per_axis("pad", 0),
            self.per_axis("dilation", 1),
            self.op == "conv_transpose",
            self.per_axis("output_padding", 0),
            self.layer.get("groups", 1),
        )
        return (y.movedim(1, -1) if self.last else y).contiguous()

    def error_of(self, run: Run) -> float:
        """Relative to double precision, on the start of the first axis that is long."""
        inputs = [x.double() for x in self.inputs]
        if self.op in ("gemm", "linear"):
            inputs[0] = inputs[0][..., :16, :]
            expected = self.forward(*inputs)
            got = run()[..., :16, :]
        else:
            axis = 1 if self.last else 2
            kernel = (self.weight.shape[2] - 1) * self.per_axis("dilation", 1)[0] + 1
            length = 4 * kernel + 4 * self.per_axis("pad", 0)[0] + 2 * self.per_axis("stride", 1)[0]
            expected = self.forward(
                inputs[0][:1].narrow(axis, 0, min(length, inputs[0].shape[axis]))
            )
            kept = max(1, expected.shape[axis] // 3)
            expected, got = expected.narrow(axis, 0, kept), run()[:1].narrow(axis, 0, kept)
        return float((got - expected).norm() / expected.norm())


def serve(version: str, prepare: Callable[[Layer], Timer]) -> None:
    print(json.dumps({"version": version}), flush=True)
    prepared = ""
    for line in sys.stdin:
        try:
            if line != prepared:
                prepared = ""
                timer = prepare(json.loads(line))
                prepared = line
            reply = timer()
        except Exception as error:  # Each library has its own kinds of refusal.
            reply = {"skipped": str(error)}
        print(json.dumps(reply), flush=True)
