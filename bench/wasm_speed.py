"""Times layer lists as WebAssembly under node, on one thread, against the peak that node reaches."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parent / "peers"))
from race import Contender, duration, layer_list

LEAST_FLOPS = 1e8  # Of a large layer.
ROUNDS = 5


def best_replies(stemk: Contender, path: Path, lines: list[str]) -> list[dict[str, Any]]:
    """Each round times the whole list, so that a busy neighbour cannot spoil all of a layer's."""
    rounds = [[stemk.ask(line + "\n") for line in lines] for _ in range(ROUNDS)]
    for reply in rounds[0]:
        if "skipped" in reply:
            sys.exit(f"{path}: {reply['skipped']}")
    return [min(replies, key=lambda r: r["seconds"]) for replies in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench-wasm", description=__doc__)
    parser.add_argument("program", help=argparse.SUPPRESS)
    parser.add_argument("lists", nargs="*", type=layer_list, default=[layer_list("piper_medium")])
    arguments = parser.parse_args()
    command = ["node", "--no-liftoff", arguments.program, "1", "first"]
    # Each measures the peak as it starts, and a busy neighbour can halve that.
    starts = [Contender("stemk", command, dict(os.environ)) for _ in range(ROUNDS)]
    stemk = starts[0]
    try:
        peak = max(start.greeting["flops"] for start in starts)
        print(f"{Path(arguments.program).stem}: {peak / 1e9:.1f} GFLOP/s peak")
        for path in arguments.lists:
            flops = seconds = 0.0
            lines = list(filter(str.strip, path.read_text(encoding="utf-8-sig").splitlines()))
            for line, best in zip(lines, best_replies(stemk, path, lines), strict=True):
                share = best["flops"] / best["seconds"] / peak
                print(
                    f"{best['layer']:44}{duration(best['seconds'])}{share:6.0%}  {best['variant']}"
                )
                if best["flops"] >= LEAST_FLOPS:
                    count = json.loads(line).get("count", 1)
                    flops += count * best["flops"]
                    seconds += count * best["seconds"]
            if flops > 0:
                print(f"{path.stem}, large layers: {flops / seconds / peak:.0%} of the peak\n")
    finally:
        for start in starts:
            start.process.kill()


if __name__ == "__main__":
    main()
