"""Compares a model with and without stemk: times, the outputs' match, and who runs each node."""

import argparse
import collections
import math
import sys
import time
from pathlib import Path
from typing import Any

import numpy
import onnxruntime

from . import explain, session

Feed = dict[str, Any]


def made_up_inputs(model: Any, length: int) -> Feed:
    """Noise for floats, and ones for the rest. A size that can vary is 1 on the first axis."""
    random = numpy.random.default_rng(0)
    feed = {}
    for tensor in model.get_inputs():
        name = tensor.type.removeprefix("tensor(").removesuffix(")")
        try:
            kind = numpy.dtype({"float": "float32", "double": "float64"}.get(name, name))
        except TypeError:
            sys.exit(f"cannot make up '{tensor.name}', which is a {tensor.type}: pass --inputs")
        shape = [
            size if isinstance(size, int) else length if axis > 0 else 1
            for axis, size in enumerate(tensor.shape)
        ]
        values = random.uniform(0, 1, shape) if kind.kind == "f" else numpy.ones(shape)
        feed[tensor.name] = numpy.asarray(values, kind)
    return feed


def match(expected: Any, got: Any) -> str:
    if not isinstance(expected, numpy.ndarray):
        return "not compared, since it is not a tensor"
    if expected.shape != got.shape:
        return f"has the shape {list(got.shape)}, and not {list(expected.shape)}"
    if numpy.array_equal(expected, got):
        return "the same"
    if expected.dtype.kind != "f":
        return f"{numpy.mean(expected != got):.2%} of the values differ"
    signal, error = (numpy.linalg.norm(x.astype(float)) for x in (expected, expected - got))
    return f"{20 * math.log10(signal / error):.0f} dB" if signal > 0 else "not all zeros"


def print_decisions(model: Path, settings: dict[str, str], each_node: bool) -> None:
    decisions = explain(model, **settings)
    groups = collections.defaultdict(list)
    for decision in decisions:
        groups[decision.reason and "left, since " + decision.reason or "taken"].append(decision)
    for verdict, group in sorted(groups.items(), key=lambda g: (g[0] != "taken", -len(g[1]))):
        counts = collections.Counter(decision.operator for decision in group)
        print(
            f"{len(group):6} {verdict}: " + ", ".join(f"{n} {op}" for op, n in counts.most_common())
        )
        for decision in group if each_node else []:
            print(f"{'':8}{decision.operator} {decision.node}")


def compare(arguments: argparse.Namespace) -> None:
    settings = {"precision": arguments.precision}
    sessions: dict[str, Any] = {}
    loads = {}
    for name in ("ONNX Runtime", "with stemk"):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = arguments.threads
        # The idle session's threads would otherwise spin while the other runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        start = time.perf_counter()
        sessions[name] = (
            session(arguments.model, options, **settings)
            if sessions
            else onnxruntime.InferenceSession(arguments.model, options, ["CPUExecutionProvider"])
        )
        loads[name] = time.perf_counter() - start
    plain = sessions["ONNX Runtime"]
    if arguments.inputs:
        feed = dict(numpy.load(arguments.inputs))
    else:
        feed = made_up_inputs(plain, arguments.length)
    print_decisions(arguments.model, settings, arguments.nodes)

    times: dict[str, list[float]] = {name: [] for name in sessions}
    outputs = {}
    while len(times["with stemk"]) < 4 or sum(times["ONNX Runtime"]) < 1:
        for name, each in sessions.items():
            start = time.perf_counter()
            outputs[name] = each.run(None, feed)
            times[name].append(time.perf_counter() - start)
    print("\nInputs: " + ", ".join(f"{name} {list(x.shape)}" for name, x in feed.items()))
    print(f"{'':14}{'load':>12}{'first run':>12}{'best run':>12}")
    for name, seconds in times.items():
        row = "".join(f"{1e3 * s:9.2f} ms" for s in (loads[name], seconds[0], min(seconds)))
        print(f"{name:14}{row}{min(times['ONNX Runtime']) / min(seconds):7.2f}x")
    for tensor, *pair in zip(plain.get_outputs(), *outputs.values(), strict=True):
        print(f"{tensor.name}: {match(*pair)}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run onnx", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--inputs", type=Path, help="an .npz file; by default they are made up")
    parser.add_argument("--length", type=int, default=128, help="of made-up axes that can vary")
    parser.add_argument("--threads", type=int, default=0, help="default: one for each core")
    parser.add_argument("--precision", choices=["exact", "fp32", "reduced", "int8"], default="fp32")
    parser.add_argument("--nodes", action="store_true", help="also name each node")
    try:
        compare(parser.parse_args())
    except Exception as error:  # ONNX Runtime's errors have no common base.
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
