"""Times whole models in ONNX Runtime, with and without the plug-in. `./run peers onnx` calls it."""

import argparse
import json
import math
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy
import onnx
import onnxruntime
import onnxruntime_ep_stemk as stemk
import torch
import transformers
from compare import WithoutFourier, export, save_seeded_model
from demucs.hf import load_safetensors_model
from huggingface_hub import hf_hub_download

Feed = dict[str, Any]
FOLDER = Path(__file__).resolve().parent.parent / "models"
RANDOM = numpy.random.default_rng(0)
SENTENCES = [
    "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ, ænd ðˈɛn ɹˈʌnz hˈoʊm.",
    "həlˈoʊ wˈɜːld, ðɪs ɪz ɐ tˈɛst.",
    "wiː ʃˈæl mˈiːt ɐɡˈɛn wɛn ðə sˈʌmɚ ɪz ˈoʊvɚ ænd ðə lˈiːvz hæv fˈɔːlən fɹʌm ðə tɹˈiːz.",
]


class Case(NamedTuple):
    path: str
    feeds: list[Feed]
    expected: Any = None
    """The first output for the first feed, if ONNX Runtime's own is not to be the measure."""
    chaotic: str = ""
    """A tensor that rounding changes wholly. For the match, stemk is given ONNX Runtime's."""


def noise(*shape: int) -> Any:
    return RANDOM.normal(size=shape).astype("float32")


def piper(voice: str) -> Case:
    language, name, quality = voice.split("-")
    file = f"{language[:2]}/{language}/{name}/{quality}/{voice}.onnx"
    settings = Path(hf_hub_download("rhasspy/piper-voices", file + ".json")).read_text()
    ids = json.loads(settings)["phoneme_id_map"]
    feeds = []
    for sentence in SENTENCES:
        phonemes = [1, 0, *(i for letter in sentence for i in (ids[letter][0], 0)), 2]
        feeds.append(
            {
                "input": numpy.array([phonemes]),
                "input_lengths": numpy.array([len(phonemes)]),
                "scales": numpy.array([0, 1, 0], "float32"),
            }
        )
    return Case(hf_hub_download("rhasspy/piper-voices", file), feeds)


def kokoro() -> Case:
    voice = {"style": noise(1, 256) / 10, "speed": numpy.ones(1, "float32")}
    feeds = [voice | {"input_ids": RANDOM.integers(16, 150, (1, n))} for n in (40, 20, 60)]
    path = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    # The spectrum of sines whose phase is summed over the whole signal.
    return Case(path, feeds, chaotic="/decoder/decoder/generator/Concat_3_output_0")


def minilm() -> Case:
    feeds = [
        {
            "input_ids": RANDOM.integers(1000, 20000, (1, n)),
            "attention_mask": numpy.ones((1, n), "int64"),
            "token_type_ids": numpy.zeros((1, n), "int64"),
        }
        for n in (60, 14, 200, 31, 128)
    ]
    return Case(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), feeds)


def exported(name: str, load: Callable[[], Any], *shape: int) -> Case:
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        model = load().eval()
        model.config.return_dict = False
        torch.onnx.export(model, (torch.zeros(shape),), path, input_names=["x"], dynamo=False)
    return Case(str(path), [{"x": noise(*shape)}])


def resnet() -> Case:
    kind = transformers.ResNetForImageClassification
    return exported(
        "resnet-50", lambda: kind.from_pretrained("microsoft/resnet-50"), 1, 3, 224, 224
    )


def whisper() -> Case:
    kind = transformers.WhisperModel
    return exported(
        "whisper-tiny", lambda: kind.from_pretrained("openai/whisper-tiny").encoder, 1, 80, 3000
    )


def htdemucs() -> Case:
    """With seeded random weights, and matched against PyTorch."""
    path = FOLDER / "seeded-htdemucs.onnx"
    if not path.exists():
        save_seeded_model(path.with_suffix(".safetensors"))
        export(path.with_suffix(".safetensors"), path)
    feed = {"mix": noise(1, 2, 343980), "spectrum": noise(1, 4, 2048, 336)}
    model = WithoutFourier(load_safetensors_model(path.with_suffix(".safetensors")).eval())
    with torch.no_grad():
        return Case(str(path), [feed], model(*map(torch.from_numpy, feed.values()))[0].numpy())


MODELS: dict[str, Callable[[], Case]] = {
    "piper-medium": lambda: piper("en_US-ljspeech-medium"),
    "piper-high": lambda: piper("en_GB-cori-high"),
    "kokoro": kokoro,
    "htdemucs": htdemucs,
    "minilm": minilm,
    "resnet-50": resnet,
    "whisper-tiny": whisper,
}


def match(case: Case, precision: str) -> float:
    """Of the first output, in decibels."""
    model, feed = onnx.load(case.path), case.feeds[0]
    if case.chaotic:
        shared = onnx.helper.make_tensor_value_info(case.chaotic, onnx.TensorProto.FLOAT, None)
        model.graph.output.append(shared)
    outputs = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    if case.chaotic:
        model.graph.input.append(model.graph.output.pop())
        next(node for node in model.graph.node if case.chaotic in node.output).output[0] = "unused"
        feed = feed | {case.chaotic: outputs[-1]}
    expected = outputs[0] if case.expected is None else case.expected
    ours = stemk.session(model.SerializeToString(), precision=precision).run(None, feed)[0]
    if ours.shape != expected.shape:  # A voice has rounded a duration the other way.
        return math.nan
    return 20 * math.log10(numpy.linalg.norm(expected) / numpy.linalg.norm(expected - ours))


def race(case: Case, precision: str, threads: int, rounds: int) -> str:
    path, feeds = case.path, case.feeds
    sessions, starts = [], []
    for make in (onnxruntime.InferenceSession, partial(stemk.session, precision=precision)):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")
        begin = time.perf_counter()
        sessions.append(make(path, options))
        loaded = time.perf_counter()
        sessions[-1].run(None, feeds[0])
        starts.append(f"{loaded - begin:.1f} + {time.perf_counter() - loaded:.1f} s")
    best = numpy.full((2, len(feeds)), math.inf)
    begin = time.perf_counter()
    while (rounds := rounds - 1) >= 0 or time.perf_counter() - begin < 4:
        for side, session in enumerate(sessions):
            for i, feed in enumerate(feeds):
                start = time.perf_counter()
                session.run(None, feed)
                best[side, i] = min(best[side, i], time.perf_counter() - start)
    plain, ours = best.mean(axis=1)
    return (
        f"{1e3 * plain:.0f} ms | {1e3 * ours:.0f} ms | {plain / ours:.2f}x | {' | '.join(starts)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run peers onnx", description=__doc__)
    parser.add_argument("models", nargs="*", help="default: " + " ".join(MODELS))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--precision", default="fp32", help="the plug-in's")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"unknown models: {', '.join(unknown)}")
    warnings.simplefilter("ignore")  # Tracing warns of each fixed size.
    FOLDER.mkdir(exist_ok=True)
    print(f"ONNX Runtime {onnxruntime.__version__}")
    print("Model | Threads | Without | With | Speed | Load + first run, without | with")
    for name in arguments.models or MODELS:
        case = MODELS[name]()
        print(f"{name} matches to {match(case, arguments.precision):.0f} dB")
        for threads in arguments.threads:
            result = race(case, arguments.precision, threads, arguments.rounds)
            print(f"{name} | {threads} | {result}", flush=True)


if __name__ == "__main__":
    main()
