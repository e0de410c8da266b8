"""Runs the suite's CUDA cases on simulator.cpp, which stands in for the driver, cuBLAS and cuDNN.

The arguments are the simulator, the suite and cuBLAS's major version. NVRTC is the real one.
"""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SIMULATOR, SUITE, MAJOR = Path(sys.argv[1]).resolve(), sys.argv[2], sys.argv[3]


class SimulatedGpu(unittest.TestCase):
    def run_suite(self, selection, mode):
        with tempfile.TemporaryDirectory() as folder:
            for name in ("libcuda.so.1", f"libcublas.so.{MAJOR}"):
                Path(folder, name).symlink_to(SIMULATOR)
            for part in ("", "_graph", "_ops", "_cnn"):
                library = Path(folder, f"libcudnn{part}.so.9")
                if mode == "no cuDNN" and part == "_ops":
                    library.touch()
                else:
                    library.symlink_to(SIMULATOR)
            search = os.pathsep.join(filter(None, [folder, os.environ.get("LD_LIBRARY_PATH")]))
            environment = os.environ | {"LD_LIBRARY_PATH": search, "STEMK_TEST_SIMULATED_GPU": mode}
            result = subprocess.run(
                [SUITE, selection], env=environment, capture_output=True, text=True, check=False
            )
        self.assertEqual(result.returncode, 0, result.stdout[-4000:] + result.stderr)
        self.assertNotIn("skipped: the CUDA provider", result.stdout)

    def test_conformance_and_device_memory(self):
        names = ("conv", "device", "fusion", "gemm", "numerics")
        self.run_suite("--source-file=" + ",".join(f"*/{n}_test.cpp" for n in names), "whole")

    def test_products_need_no_cudnn(self):
        self.run_suite("--test-case=without cuDNN*", "no cuDNN")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
