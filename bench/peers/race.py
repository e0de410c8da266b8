"""Races stemk against the fastest peer on each layer. `./run peers` sets it up and calls it."""

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
# After the first round, a peer this far behind the best one cannot be the fastest.
OUT_OF_REACH = 1.3


class Contender:
    """A process that times layers. It is stopped between its turns, since idle pools spin."""

    def __init__(self, name: str, command: list[str], environment: dict[str, str]) -> None:
        self.name = name
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )
        self.greeting = self.ask("")

    def ask(self, line: str) -> dict[str, Any]:
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        self.process.stdin.write(line)
        self.process.stdin.flush()
        reply = self.process.stdout.readline()
        if not reply:
            sys.exit(f"{self.name} ended with status {self.process.wait()} on {line or 'starting'}")
        self.process.send_signal(signal.SIGSTOP)
        return dict(json.loads(reply))


@dataclass
class Result:
    layer: str
    count: int
    algorithm: str
    floor: float
    """The direct algorithm's least time, from the measured peak and bandwidth."""
    ours: float
    peers: dict[str, float]
    errors: dict[str, float] = field(default_factory=dict)
    """Relative, of stemk and of each peer."""

    @property
    def rival(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def theirs(self) -> float:
        return self.peers[self.rival]


def race(line: str, stemk: Contender, peers: list[Contender], rounds: int) -> Result:
    ours = stemk.ask(line)
    if "skipped" in ours:
        raise ValueError(ours["skipped"])
    times: dict[str, float] = {}
    errors = {"stemk": ours["error"]}
    for peer in peers:
        reply = peer.ask(line)
        if "seconds" in reply:
            times[peer.name], errors[peer.name] = reply["seconds"], reply["error"]
        elif reply["skipped"] != "not supported":
            print(f"  ({peer.name} skipped {ours['layer']}: {reply['skipped'][:100]})")
    if not times:
        raise ValueError("no peer can do this layer")
    close = [
        peer
        for peer in peers
        if times.get(peer.name, float("inf")) < OUT_OF_REACH * min(times.values())
    ]
    for _ in range(rounds - 1):
        ours["seconds"] = min(ours["seconds"], stemk.ask(line)["seconds"])
        for peer in close:
            times[peer.name] = min(times[peer.name], peer.ask(line)["seconds"])
    floor = max(ours["flops"] / stemk.greeting["flops"], ours["bytes"] / stemk.greeting["bytes"])
    return Result(
        ours["layer"],
        json.loads(line).get("count", 1),
        ours["variant"],
        floor,
        ours["seconds"],
        times,
        errors,
    )


def duration(seconds: float) -> str:
    unit, scale = ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:9.2f} {unit}"


@dataclass
class Summary:
    ours: float
    theirs: float
    floor: float
    geometric_mean: float
    worst: float


def summarise(results: list[Result]) -> dict[str, Summary]:
    """The totals of a list's convolutions and of its products, where it has them."""
    summaries = {}
    for kind, is_conv in (("convolutions", True), ("products", False)):
        part = [r for r in results if r.layer.startswith("conv") == is_conv]
        if not part:
            continue
        ours, theirs, floor = (
            sum(r.count * getattr(r, key) for r in part) for key in ("ours", "theirs", "floor")
        )
        ratios = [r.theirs / r.ours for r in part]
        summaries[kind] = Summary(
            ours, theirs, floor, statistics.geometric_mean(ratios), min(ratios)
        )
    return summaries


def print_totals(name: str, results: list[Result]) -> None:
    for kind, s in summarise(results).items():
        print(
            f"{name + ', ' + kind:44}{duration(s.ours)}{duration(s.theirs)}{s.theirs / s.ours:7.2f}x"
            f"  floor {duration(s.floor).strip()}, geometric mean {s.geometric_mean:.2f}x, worst {s.worst:.2f}x"
        )


def cpu_commands(arguments: argparse.Namespace) -> dict[str, list[str]]:
    programs = {
        path.name.removeprefix("peer-"): [str(path)]
        for path in sorted(arguments.programs.glob("peer-*"))
        if path.is_file()
    }
    return programs | {
        name: [sys.executable, str(HERE / "python_peer.py"), name]
        for name in ("onnxruntime", "pytorch")
    }


def gpu_commands(arguments: argparse.Namespace) -> dict[str, list[str]]:
    cache = "warm" if arguments.warm else "cold"
    program = str(arguments.programs / "stemk-gpu-peer")
    return {
        "stemk": [program, "stemk", cache],
        "libraries": [program, "libraries", cache],
        "pytorch": [sys.executable, str(HERE / "pytorch_gpu.py"), cache],
    }


def start(
    stack: contextlib.ExitStack, arguments: argparse.Namespace, threads: int
) -> list[Contender]:
    environment = {
        k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    }
    # Peers that allocate their output should not pay for fresh pages on each call.
    environment |= {
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(2**32),
        "OMP_NUM_THREADS": str(threads),
        "STEMK_BENCH_PRECISION": arguments.precision,
    }
    commands = gpu_commands(arguments) if arguments.gpu else cpu_commands(arguments)
    environment.pop("STEMK_BENCH_PLAIN_GEMM", None)
    if arguments.plain_gemm:
        environment["STEMK_BENCH_PLAIN_GEMM"] = "1"
        commands.pop("libxsmm", None)
    contenders = []
    for name in ["stemk", *(arguments.peers or (name for name in commands if name != "stemk"))]:
        if name not in commands:
            sys.exit(f"unknown peer '{name}' (valid: {', '.join(commands)})")
        contenders.append(
            Contender(name, [*commands[name], str(threads), arguments.layout], environment)
        )
        stack.callback(contenders[-1].process.kill)
        print(f"{name}: {contenders[-1].greeting['version']}")
    return contenders


def race_list(
    path: Path, stemk: Contender, peers: list[Contender], arguments: argparse.Namespace
) -> list[Result]:
    print(f"\n{path.stem:44}{'stemk':>12}{'rival':>12}{'speed':>8}")
    if path.stem == "fir":
        # The other peers sum tap by tap, which on this list takes minutes and tens of gigabytes.
        peers = [peer for peer in peers if peer.name == "fftw"]
    results = []
    for number, line in enumerate(
        path.read_text(encoding="utf-8-sig", errors="replace").split("\n"), 1
    ):
        if not line.strip():
            continue
        try:
            if arguments.only and json.loads(line).get("op") != arguments.only:
                continue
            r = race(line + "\n", stemk, peers, arguments.rounds)
        except ValueError as error:
            sys.exit(f"{path}: line {number}: {error}")
        print(
            f"{r.layer:44}{duration(r.ours)}{duration(r.theirs)}{r.theirs / r.ours:7.2f}x  {r.rival:12}{r.floor / r.ours:5.0%} of floor  "
            f"errors {r.errors['stemk']:.0e}, {r.errors[r.rival]:.0e}  {r.algorithm}",
            flush=True,
        )
        results.append(r)
    print_totals(path.stem, results)
    return results


def layer_list(name: str) -> Path:
    for path in (Path(name), HERE.parent / "layers" / f"{name}.jsonl"):
        if path.is_file():
            return path
    raise argparse.ArgumentTypeError(f"'{name}' is neither a file nor a list in bench/layers")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="./run peers",
        description="Races stemk against the fastest peer on each layer.",
        epilog="Also: ./run peers wavenet, ./run peers separate, ./run peers onnx, and ./run peers publish RACE.json CHART.svg.",
    )
    parser.add_argument(
        "lists",
        nargs="*",
        type=layer_list,
        default=[layer_list("htdemucs")],
        help="files, or names in bench/layers",
    )
    parser.add_argument("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument(
        "--threads",
        type=lambda text: [int(n) for n in text.split(",")],
        default=[1, 2],
        help="default: 1,2",
    )
    parser.add_argument(
        "--layout", choices=["first", "last"], default="first", help="where the channels are"
    )
    parser.add_argument("--peers", type=lambda text: text.split(","), help="default: all")
    parser.add_argument(
        "--plain-gemm",
        action="store_true",
        help="time stemk::gemm in place of a bound stemk::Gemm, and leave out LIBXSMM, which only binds",
    )
    parser.add_argument(
        "--precision",
        choices=["exact", "fp32", "reduced", "int8"],
        default="fp32",
        help="stemk's; with int8, ONNX Runtime also quantises its linear layers dynamically",
    )
    parser.add_argument(
        "--only", choices=["conv", "conv_transpose", "linear", "gemm"], help="one kind of layer"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="also write every time to this file")
    parser.add_argument(
        "--gpu",
        action="store_true",
        help="race on the first GPU; it must come first, and python3 must have PyTorch for CUDA",
    )
    parser.add_argument(
        "--warm", action="store_true", help="with --gpu: leave a layer's data in the cache"
    )
    arguments = parser.parse_args()
    if arguments.plain_gemm and "libxsmm" in (arguments.peers or []):
        parser.error("--plain-gemm leaves out libxsmm, which --peers names")

    if arguments.gpu and arguments.precision != "fp32":
        parser.error("--gpu races only at fp32")

    report = []
    for threads in [1] if arguments.gpu else arguments.threads:
        with contextlib.ExitStack() as stack:
            stemk, *peers = start(stack, arguments, threads)
            peak = stemk.greeting
            print(
                f"{threads} thread(s), {peak['isa']}, channels {arguments.layout}: {peak['flops'] / 1e9:.0f} GFLOP/s peak, {peak['bytes'] / 1e9:.0f} GB/s copy"
            )
            for path in arguments.lists:
                results = race_list(path, stemk, peers, arguments)
                report.append(
                    {"list": path.stem, "threads": threads, "layers": [asdict(r) for r in results]}
                )
                if arguments.json:
                    arguments.json.write_text(json.dumps(report))


if __name__ == "__main__":
    main()
