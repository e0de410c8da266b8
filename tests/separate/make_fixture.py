"""Writes fixture.json from the demucs package. Run it with the Python in .peers/env."""

import json
import sys
import tempfile
from pathlib import Path

import seeded
import torch
from demucs.hf import load_safetensors_model
from demucs.htdemucs import HTDemucs

sys.path.append(str(Path(__file__).parents[2] / "examples/separate"))
from compare import separate  # noqa: E402

shapes = {name: list(t.shape) for name, t in HTDemucs(**seeded.ARGUMENTS).state_dict().items()}
with tempfile.NamedTemporaryFile() as file:
    Path(file.name).write_bytes(seeded.model_bytes(shapes))
    model = load_safetensors_model(file.name).eval()
stems = separate(model, torch.tensor(seeded.song()).reshape(-1, 2).T)
probes = {
    source: [float(f"{x:.7g}") for x in stem.T.flatten()[:: seeded.PROBE]]
    for source, stem in zip(seeded.SOURCES, stems, strict=True)
}
seeded.FIXTURE.write_text(json.dumps({"shapes": shapes, "stems": probes}) + "\n")
