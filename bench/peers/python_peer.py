"""PyTorch or ONNX Runtime as a contender in race.py. It speaks the protocol of server.hpp."""

import logging
import os
import statistics
import sys
import tempfile
import time
import warnings
from typing import Any

import onnx
import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic
from torch_workload import TOLERANCE, Layer, Run, Timer, Workload, serve


def pytorch_variants(work: Workload, _threads: int) -> dict[str, Run]:
    variants: dict[str, Run] = {"eager": lambda: work.forward(*work.inputs)}
    if work.op != "gemm":
        frozen = torch.jit.optimize_for_inference(
            torch.jit.trace(work.eval(), tuple(work.inputs), check_trace=False)
        )
        variants["frozen"] = lambda: frozen(*work.inputs)
    if work.op == "linear" and torch.backends.mkl.is_available():
        rows = work.layer["m"]
        packed = torch.ops.mkl._mkl_reorder_linear_weight(work.weight, rows)
        variants["packed"] = lambda: torch.ops.mkl._mkl_linear(
            work.inputs[0], packed, work.weight, work.bias, rows
        )
    return variants


def onnx_nodes(work: Workload) -> list[onnx.NodeProto]:
    node = onnx.helper.make_node
    constants = ["weight"] if work.bias is None else ["weight", "bias"]
    if work.op == "gemm" and work.layer.get("trans_b"):
        return [
            node("Transpose", ["x1"], ["b"], perm=[0, 2, 1]),
            node("MatMul", ["x0", "b"], ["y"]),
        ]
    if work.op == "gemm":
        return [node("MatMul", ["x0", "x1"], ["y"])]
    if work.op == "linear":
        return [node("Gemm", ["x0", *constants], ["y"], transB=1)]
    options: dict[str, Any] = {
        "strides": work.per_axis("stride", 1),
        "pads": work.per_axis("pad", 0) * 2,
        "dilations": work.per_axis("dilation", 1),
        "group": work.layer.get("groups", 1),
    }
    if work.op == "conv_transpose":
        options["output_padding"] = work.per_axis("output_padding", 0)
    kind = "Conv" if work.op == "conv" else "ConvTranspose"
    if not work.last:
        return [node(kind, ["x0", *constants], ["y"], **options)]
    rank = work.weight.dim()
    return [
        node("Transpose", ["x0"], ["first"], perm=[0, rank - 1, *range(1, rank - 1)]),
        node(kind, ["first", *constants], ["result"], **options),
        node("Transpose", ["result"], ["y"], perm=[0, *range(2, rank), 1]),
    ]


def onnxruntime_variants(work: Workload, threads: int) -> dict[str, Run]:
    output = torch.empty(work.forward(*work.inputs).shape)
    values = {f"x{i}": x for i, x in enumerate(work.inputs)} | {"y": output}
    *inputs, result = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x.shape)
        for name, x in values.items()
    )
    constants = [onnx.numpy_helper.from_array(x.numpy(), name) for name, x in work.named_buffers()]
    graph = onnx.helper.make_graph(onnx_nodes(work), "layer", inputs, [result], constants)
    model = onnx.helper.make_model(
        graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)]
    )

    def variant(model: onnx.ModelProto, level: onnxruntime.GraphOptimizationLevel) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.graph_optimization_level = level
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        binding = session.io_binding()
        for name, x in values.items():
            bind = binding.bind_output if name == "y" else binding.bind_input
            bind(name, "cpu", 0, x.numpy().dtype, list(x.shape), x.data_ptr())

        def run() -> torch.Tensor:
            session.run_with_iobinding(binding)
            return output

        return run

    levels = onnxruntime.GraphOptimizationLevel
    variants = {"blocked": variant(model, levels.ORT_ENABLE_ALL)}
    if work.op == "conv" and work.weight.dim() == 4:
        variants["plain"] = variant(model, levels.ORT_ENABLE_EXTENDED)
    if work.op == "linear" and os.environ.get("STEMK_BENCH_PRECISION") == "int8":
        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            quantize_dynamic(model, file.name)
            variants["int8"] = variant(onnx.load(file.name), levels.ORT_ENABLE_ALL)
    return variants


def median_seconds(run: Run, budget: float) -> float:
    run()
    samples: list[float] = []
    deadline = time.perf_counter() + budget
    while len(samples) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def fastest_right_variant(work: Workload, variants: dict[str, Run]) -> tuple[str, Run]:
    right = [
        (name, run)
        for name, run in variants.items()
        if name == "int8" or work.error_of(run) <= TOLERANCE
    ]
    if not right:
        raise RuntimeError("wrong result")
    return (
        right[0]
        if len(right) == 1
        else min(right, key=lambda variant: median_seconds(variant[1], 0.01))
    )


def main() -> None:
    peer, threads, layout = sys.argv[1], int(sys.argv[2]), sys.argv[3]
    is_torch = peer == "pytorch"
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_grad_enabled(False)
    torch.set_num_threads(threads if is_torch else 1)

    def prepare(layer: Layer) -> Timer:
        work = Workload(layer, layout == "last")
        name, run = fastest_right_variant(
            work, (pytorch_variants if is_torch else onnxruntime_variants)(work, threads)
        )
        error = work.error_of(run)
        return lambda: {"seconds": median_seconds(run, 0.03), "variant": name, "error": error}

    serve((torch if is_torch else onnxruntime).__version__, prepare)


if __name__ == "__main__":
    main()
