"""Turns the C++ samples of Markdown files into one program: doc_samples.py OUTPUT FILE..."""

import re
import sys
from pathlib import Path

output, *pages = map(Path, sys.argv[1:])
lines = ["#include <iostream>", "#include <stemk/stemk.hpp>", "#include <vector>", "int main() {"]
for page in pages:
    text = page.read_text(encoding="utf-8")
    for sample in re.finditer(r"^```cpp\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        first_line = text.count("\n", 0, sample.start(1)) + 1
        body = re.sub(r"^#include.*", "", sample[1], flags=re.MULTILINE)
        lines += ["{", f'#line {first_line} "{page.name}"', body, "}"]
if len(lines) == 4:
    sys.exit("no samples found")
output.write_text("\n".join([*lines, "}\n"]), encoding="utf-8")
