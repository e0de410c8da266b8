"""Compares stemk-separate with PyTorch and ONNX Runtime. `./run peers separate` calls it."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
from demucs.apply import apply_model
from demucs.hf import load_safetensors_model
from demucs.htdemucs import HTDemucs
from safetensors.torch import save_file

RELEASED = {
    "sources": ["drums", "bass", "other", "vocals"],
    "bottom_channels": 512,
    "dconv_mode": 3,
}
RATE = 44100


def save_seeded_model(path: Path) -> None:
    """The released architecture, with every gain, offset and residual scale large enough to matter."""
    torch.manual_seed(0)
    state = HTDemucs(**RELEASED, segment=Fraction(39, 5)).state_dict()
    for name, tensor in state.items():
        if tensor.dim() == 1:
            tensor += 0.1 * torch.randn_like(tensor) + (0.5 if name.endswith("scale") else 0)
    segment = {"_type": "fraction", "numerator": 39, "denominator": 5}
    metadata = {
        "klass": "demucs.htdemucs.HTDemucs",
        "args": "[]",
        "kwargs": json.dumps(RELEASED | {"segment": segment}),
    }
    save_file({name: tensor.half() for name, tensor in state.items()}, path, metadata)


def save_seeded_song(path: Path, seconds: float) -> None:
    random = np.random.default_rng(0)
    t = np.arange(int(seconds * RATE))[:, None] / RATE
    notes = sum(np.sin(2 * np.pi * t * random.uniform(50, 2000, 2)) for _ in range(8))
    beats = np.exp(-20 * (t % 0.5)) * random.standard_normal((len(t), 2))
    soundfile.write(path, 0.05 * notes + 0.1 * beats, RATE, "PCM_24")


def separate(model: Any, mix: torch.Tensor) -> torch.Tensor:
    """What the demucs package does to `[2, frames]`, with no random shifts."""
    mean, deviation = mix.mean(0).mean(), mix.mean(0).std() + 1e-8
    return apply_model(model, ((mix - mean) / deviation)[None], shifts=0)[0] * deviation + mean


class WithoutFourier(torch.nn.Module):
    """The model between its two transforms, which ONNX cannot express."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, mix: torch.Tensor, spectrum: torch.Tensor) -> tuple[torch.Tensor, ...]:
        spectra = []
        self.model._spec = lambda _: None
        self.model._magnitude = lambda _: spectrum
        self.model._mask = lambda _, result: spectra.append(result)
        self.model._ispec = lambda *_: 0
        waves = self.model(mix)
        return waves, spectra[0]


def export(model_file: Path, path: Path) -> None:
    model = load_safetensors_model(model_file).eval()
    mix = torch.randn(1, 2, int(model.segment * model.samplerate))
    spectrum = model._magnitude(model._spec(mix))
    warnings.simplefilter("ignore")  # Tracing warns of each fixed size.
    torch.backends.mha.set_fastpath_enabled(False)
    torch.onnx.export(
        WithoutFourier(model).eval(),
        (mix, spectrum),
        path,
        input_names=["mix", "spectrum"],
        dynamo=False,
    )


def run_peer(model_file: str, song: str, folder: str, threads: str, onnx_file: str = "") -> None:
    """Prints the seconds from reading the song to its last stem: loading is left out."""
    torch.set_num_threads(int(threads))
    model = load_safetensors_model(model_file).eval()
    if onnx_file:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(threads)
        session = onnxruntime.InferenceSession(onnx_file, options)

        def forward(mix: torch.Tensor) -> Any:
            inputs = {"mix": mix.numpy(), "spectrum": model._magnitude(model._spec(mix)).numpy()}
            waves, spectra = map(torch.from_numpy, session.run(None, inputs))
            return waves + model._ispec(model._mask(None, spectra), mix.shape[-1])

        model.forward = forward
    start = time.perf_counter()
    mix, rate = soundfile.read(song, dtype="float32", always_2d=True)
    if rate != model.samplerate:
        sys.exit(f"{song}: the comparison needs a song at {model.samplerate} Hz")
    stems = separate(model, torch.from_numpy(mix.T).expand(2, -1))
    Path(folder).mkdir(exist_ok=True)
    for source, stem in zip(model.sources, stems, strict=True):
        soundfile.write(f"{folder}/{source}.wav", stem.numpy().T, rate, "FLOAT")
    print(time.perf_counter() - start)


def measure(command: list[Any]) -> tuple[float, float, str]:
    """Seconds, peak gigabytes and standard output."""
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        usage = Path(folder, "usage")
        done = subprocess.run(
            ["time", "-f", "%M", "-o", usage, *map(str, command)],
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            sys.exit(done.stderr)
        return time.perf_counter() - start, int(usage.read_text()) * 1024 / 1e9, done.stdout


def decibels(reference: Path, other: Path) -> float:
    expected, actual = soundfile.read(reference)[0], soundfile.read(other)[0]
    return float(10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2)))


def compare(arguments: argparse.Namespace, work: Path) -> bool:
    model, song = arguments.model or work / "model", arguments.song or work / "song.flac"
    if not arguments.model:
        save_seeded_model(model)
    if not arguments.song:
        save_seeded_song(song, arguments.seconds)
    export(model, work / "model.onnx")
    threads = arguments.threads
    peer = [sys.executable, __file__, "peer", model, song]
    commands = {
        "PyTorch": [*peer, work / "PyTorch", threads],
        "ONNX Runtime": [*peer, work / "ONNX Runtime", threads, work / "model.onnx"],
        "stemk": [arguments.program, "-m", model, song, work / "stemk", "-t", threads, "--force"],
    }
    commands["stemk reduced"] = [*commands["stemk"], "--precision", "reduced"]
    commands["stemk reduced"][4] = work / "stemk reduced"
    times: dict[str, list[float]] = {name: [] for name in commands}
    memory = {}
    for _ in range(arguments.rounds):
        for name, command in commands.items():
            seconds, memory[name], output = measure(command)
            times[name].append(seconds if name.startswith("stemk") else float(output))
            print(f"{name}: {times[name][-1]:.2f} s", file=sys.stderr)

    print(f"{threads} thread(s), {'your' if arguments.model else 'seeded random'} weights.")
    print("stemk's time is its whole process; the others' leave out starting and loading.")
    matches = {}
    for name in commands:
        line = f"{name:14}{min(times[name]):7.2f} s{min(times[name]) / min(times['stemk']):6.2f}x{memory[name]:6.2f} GB"
        if name != "PyTorch":
            stems = sorted((work / "PyTorch").iterdir())
            matches[name] = {stem.stem: decibels(stem, work / name / stem.name) for stem in stems}
            line += "".join(f"  {stem} {match:.0f} dB" for stem, match in matches[name].items())
        print(line)
    return min(matches["stemk"].values()) > 80 and min(matches["stemk reduced"].values()) > 55


def main() -> None:
    if sys.argv[1:2] == ["peer"]:
        return run_peer(*sys.argv[2:])
    parser = argparse.ArgumentParser(prog="./run peers separate", description=__doc__)
    parser.add_argument("--program", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--model", type=Path, help="default: seeded random weights")
    parser.add_argument("--song", type=Path, help="at the model's rate; default: a synthetic one")
    parser.add_argument("--seconds", type=float, default=60, help="of the synthetic song")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=2)
    with tempfile.TemporaryDirectory() as work:
        if not compare(parser.parse_args(), Path(work)):
            sys.exit("a stem differs from PyTorch's by more than -80 dB")


if __name__ == "__main__":
    main()
