"""stemk from outside its checkout. The arguments are the checkout, and the compiler's command."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT, COMPILER = Path(sys.argv[1]), sys.argv[2:]
PROGRAM = """#include <stemk/stemk.hpp>
int main() {
  const float a[] = {2}, b[] = {3};
  float c = 0;
  const stemk::Context context;
  stemk::gemm(%s context, {a, {1, 1}}, {b, {1, 1}}, {&c, {1, 1}});
  return c == 6 && context.report().optimised && context.chain().size() == 1 ? 0 : 1;
}
"""
BUILD_FILE = """project('user', 'cpp', default_options: ['cpp_std=c++20'])
executable('program', 'program.cpp', dependencies: dependency('stemk', fallback: 'stemk'))
"""


class Consumer(unittest.TestCase):
    def first_error(self, source, standard):
        flags = [
            f"-std={standard}",
            "-fsyntax-only",
            "-DSTEMK_COMPILED=1",
            f"-I{ROOT}/include",
            "-xc++",
            "-",
        ]
        result = subprocess.run(
            COMPILER + flags, input=source, capture_output=True, text=True, check=False
        )
        return next(line for line in result.stderr.splitlines() if "error" in line)

    def test_a_tag_that_is_not_built_in_says_so(self):
        error = self.first_error(PROGRAM % "stemk::on<stemk::EpKind::OneDNN>,", "c++20")
        self.assertIn("names a provider that is not built in", error)

    def test_an_old_standard_says_so(self):
        self.assertIn("stemk needs C++20", self.first_error(PROGRAM % "", "c++17"))

    def test_a_default_meson_consumer_gets_optimised_kernels_and_no_other_provider(self):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "subprojects").mkdir()
            (folder / "subprojects/stemk").symlink_to(ROOT)
            (folder / "meson.build").write_text(BUILD_FILE)
            (folder / "program.cpp").write_text(PROGRAM % "")
            for command in (
                ["meson", "setup", "build"],
                ["ninja", "-C", "build"],
                ["build/program"],
            ):
                subprocess.run(command, cwd=folder, check=True)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
