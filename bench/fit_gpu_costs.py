"""Fits the weights of `estimated_microseconds` in tiling.hpp and division.hpp, in kernels/stemk/kernels/cuda.

cat bench/layers/*.jsonl | build/bench/stemk-gpu-peer sweep cold | python3 bench/fit_gpu_costs.py
"""

import json
import statistics
import sys
from typing import Any

import numpy
from scipy.optimize import nnls

# Choices this far behind a layer's best would only distort the fit.
OUT_OF_REACH = 1.7


def fit(layers: list[list[dict[str, Any]]]) -> None:
    bests = [min(choice["seconds"] for choice in layer) for layer in layers]
    # Each row over its own time, so that the error is relative.
    rows = numpy.array(
        [
            numpy.array(choice["terms"]) / (1e6 * choice["seconds"])
            for layer, best in zip(layers, bests, strict=True)
            for choice in layer
            if choice["seconds"] < OUT_OF_REACH * best
        ]
    )
    scales = rows.max(axis=0)
    weights = nnls(rows / scales, numpy.ones(len(rows)))[0] / scales
    print(", ".join(f"{weight:.3g}" for weight in weights))

    chosen = [min(layer, key=lambda choice: weights @ choice["terms"]) for layer in layers]
    ratios = [choice["seconds"] / best for choice, best in zip(chosen, bests, strict=True)]
    print(f"Its choice over the best: mean {statistics.mean(ratios):.3f}, worst {max(ratios):.2f}")


def main() -> None:
    entries = [json.loads(line) for line in sys.stdin]
    for kind in ("tilings", "divisions"):
        print(f"{kind}:")
        fit([entry[kind] for entry in entries if kind in entry])


if __name__ == "__main__":
    main()
