"""PyTorch on the GPU as a contender in race.py: cuDNN autotuned, TF32 off, in a CUDA graph.

It is timed as stemk_gpu.cpp is. The first argument is "cold" or "warm".
"""

import itertools
import math
import statistics
import sys

import torch
from torch_workload import TOLERANCE, Layer, Timer, Workload, serve


def prepare(layer: Layer, cold: bool, channels_last: bool) -> Timer:
    first = Workload(layer, channels_last)
    error = first.error_of(lambda: first.forward(*first.inputs))
    if not error <= TOLERANCE:
        raise RuntimeError("wrong result")
    tensors = [*first.inputs, first.weight, first.forward(*first.inputs)]
    count = min(math.ceil(120e6 / sum(t.nbytes for t in tensors)), 32) if cold else 1
    copies = [first, *(Workload(layer, channels_last) for _ in range(count - 1))]
    runs = count * math.ceil(8 / count)

    graph = torch.cuda.CUDAGraph()
    outputs: dict[Workload, torch.Tensor] = {}  # Held, so that each copy has an output of its own.
    graph.capture_begin()
    for i in range(runs):
        work = copies[i % count]
        outputs.pop(work, None)
        outputs[work] = work.forward(*work.inputs)
    graph.capture_end()

    def timer() -> dict[str, object]:
        events = [torch.cuda.Event(enable_timing=True) for _ in range(6)]
        for event in events:
            graph.replay()
            event.record()
        torch.cuda.synchronize()
        times = [a.elapsed_time(b) for a, b in itertools.pairwise(events)]
        return {
            "seconds": statistics.median(times) / 1e3 / runs,
            "error": error,
            "variant": f"{len(copies)} copies",
        }

    return timer


def main() -> None:
    torch.set_grad_enabled(False)
    torch.set_default_device("cuda")
    torch.cuda.set_stream(torch.cuda.Stream())
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    cold, channels_last = sys.argv[1] == "cold", sys.argv[3] == "last"
    serve(torch.__version__, lambda layer: prepare(layer, cold, channels_last))


if __name__ == "__main__":
    main()
