"""Estimates with llvm-mca how near the inner loops of Arm's register tiles come to each core's peak.

Usage: inner_loops.py LLVM_MCA COMPILER [FLAG...]
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CORES = ("cortex-a72", "cortex-a76", "neoverse-n1", "neoverse-v2", "apple-m1")
LEAST_SHARE = 0.9
# Its model issues three operations a cycle, and counts most loads as two.
ONLY_SHOWN = "neoverse-n1"
# The multiplying instruction of each format, by lane. Cortex-A72 has no dot product.
PRODUCTS = {"fmla": "fmla v{}.4s, v30.4s, v31.s[0]", "sdot": "sdot v{}.4s, v30.16b, v31.4b[0]"}


def inner_loops(assembly):
    """Each run of instructions from a label to a branch back to it, with its tile's shape."""
    shape, label, loop = (0, 0), None, []
    for line in assembly.splitlines():
        line = line.partition("//")[0].strip()
        if line.endswith(":"):
            label, loop = line[:-1], []
            if tile := re.search(r"micro_kernel.*Li(\d)ELi(\d)E", label):
                shape = int(tile[1]), int(tile[2])
        elif line and not line.startswith("."):
            loop.append(line)
            if label and line.endswith(label):
                yield *shape, list(loop)


def cycles(mca, core, instructions):
    command = [mca, "-mtriple=aarch64", f"-mcpu={core}", "-iterations=200", "-all-views=0"]
    report = subprocess.run(
        [*command, "-summary-view"],
        input="\n".join(instructions),
        capture_output=True,
        text=True,
        check=True,
    )
    return int(re.search(r"Total Cycles: +(\d+)", report.stdout)[1])


def main():
    mca, *compiler = sys.argv[1:]
    flags = ["-std=c++20", "-O2", "-Iinclude", "-Ikernels", "-DSTEMK_ONLY_ISA=neon", "-S", "-o-"]
    assembly = subprocess.check_output(
        [*compiler, *flags, "tests/arm/tiles.cpp"], cwd=ROOT, text=True
    )
    print(f"{'Loop':30}", *(f"{core:>12}" for core in CORES))
    shares = {mnemonic: [] for mnemonic in PRODUCTS}
    for rows, vectors, loop in inner_loops(assembly):
        # Thin tiles are for edges. The loop that loads scalars is for the last steps of a sum.
        if min(rows, vectors) == 1 or sum(line.startswith("ldr\ts") for line in loop) >= rows:
            continue
        for mnemonic, product in PRODUCTS.items():
            sums = sum(line.startswith(mnemonic) for line in loop)
            if sums < rows * vectors:
                continue
            peak = [product.format(i % 24) for i in range(sums)]
            row = {
                core: cycles(mca, core, peak) / cycles(mca, core, loop)
                for core in CORES
                if (core, mnemonic) != ("cortex-a72", "sdot")
            }
            shares[mnemonic] += [share for core, share in row.items() if core != ONLY_SHOWN]
            cells = (f"{row[core]:12.0%}" if core in row else f"{'-':>12}" for core in CORES)
            print(f"{f'{rows}x{vectors}: {sums} {mnemonic} of {len(loop)}':30}", *cells)
    for mnemonic, found in shares.items():
        if min(found, default=0) < LEAST_SHARE:
            sys.exit(f"a loop of {mnemonic} is missing, or below {LEAST_SHARE:.0%} of a peak")


if __name__ == "__main__":
    main()
