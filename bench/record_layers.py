"""Records the products and convolutions of a PyTorch model as a layer list for stemk-bench.

from record_layers import record

with record("my_model.jsonl"):
    model(example_input)
"""

import contextlib
import json
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

Layer = dict[str, Any]


def convolution(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, *rest: Any
) -> Layer:
    stride, pad, dilation, transposed, output_padding, groups = rest
    layer = {
        "op": "conv_transpose" if transposed else "conv",
        "input": list(x.shape),
        "weight": list(weight.shape),
        "stride": stride,
        "pad": pad,
        "dilation": dilation,
        "groups": groups,
        "bias": bias is not None,
    }
    return layer | {"output_padding": output_padding} if transposed else layer


def gemm(batch: int, m: int, n: int, k: int, trans_b: bool) -> Layer:
    return {"op": "gemm", "batch": batch, "m": m, "n": n, "k": k, "trans_b": trans_b}


def is_constant(tensor: torch.Tensor) -> bool:
    return any(isinstance(t, torch.nn.Parameter) for t in (tensor, tensor._base))


def product(a: torch.Tensor, b: torch.Tensor, bias: bool) -> Layer:
    m, (k, n) = a.shape[-2], b.shape[-2:]
    if b.dim() == 2 and is_constant(b):
        return {"op": "linear", "m": m, "n": n, "k": k, "bias": bias}
    return gemm(math.prod(a.shape[:-2]), m, n, k, b.stride(-1) != 1)


def attention(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> list[Layer]:
    batch, (queries, depth) = math.prod(query.shape[:-2]), query.shape[-2:]
    keys = key.shape[-2]
    return [
        gemm(batch, queries, keys, depth, True),
        gemm(batch, queries, value.shape[-1], keys, False),
    ]


def layers_of(name: str, args: tuple[Any, ...]) -> list[Layer]:
    if name == "convolution":
        return [convolution(*args)]
    if name in ("mm", "bmm"):
        return [product(args[0], args[1], bias=False)]
    if name in ("addmm", "baddbmm"):
        return [product(args[1], args[2], bias=True)]
    if name.startswith("_scaled_dot_product"):
        return attention(*args[:3])
    return []


class Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def __torch_dispatch__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        layers = layers_of(function.overloadpacket.__name__, args)
        if layers and all(t.numel() > 0 for t in args if isinstance(t, torch.Tensor)):
            self.counts.update(json.dumps(layer) for layer in layers)
        return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def record(path: str | Path) -> Iterator[None]:
    """Writes what runs inside the block. Recurrent layers are single operators, and are left out."""
    # Gradients stay on, since without them PyTorch runs whole transformer layers as one operator.
    with torch.inference_mode(False), torch.enable_grad(), Recorder() as recorder:
        yield
    if not recorder.counts:
        raise ValueError("no product or convolution ran inside record()")
    layers = (json.loads(layer) | {"count": count} for layer, count in recorder.counts.items())
    Path(path).write_text(
        "".join(json.dumps(layer, separators=(",", ":")) + "\n" for layer in layers)
    )
