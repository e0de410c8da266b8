"""stemk-separate as its users run it. The argument is the program."""

import array
import json
import math
import resource
import signal
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import seeded
from seeded import ARGUMENTS, SOURCES, model_bytes, song, wav_bytes

PROGRAM = Path(sys.argv[1]).resolve()
FIXTURE = json.loads(seeded.FIXTURE.read_text())
SHAPES = FIXTURE["shapes"]
MODEL = model_bytes(SHAPES)
SONG = wav_bytes(song())


def decibels(expected, actual):
    noise = sum((a - b) ** 2 for a, b in zip(expected, actual, strict=True))
    return 10 * math.log10(sum(a * a for a in expected) / (noise + 1e-30))


class Separate(unittest.TestCase):
    def setUp(self):
        temporary = tempfile.TemporaryDirectory()
        self.addCleanup(temporary.cleanup)
        self.folder = Path(temporary.name)

    def start(self, audio=SONG, model=MODEL, name="sång 1.wav", threads=2, **options):
        (self.folder / name).write_bytes(audio)
        (self.folder / "model").write_bytes(model)
        command = [PROGRAM, "--model", "model", name, "stems", f"-t{threads}"]
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        return subprocess.Popen(command, cwd=self.folder, **pipes, **options)

    def files(self):
        return sorted(path.name for path in self.folder.glob("stems/*"))

    def stems(self, *arguments, rate=seeded.RATE, **options):
        process = self.start(*arguments, **options)
        messages = process.communicate()[1]
        self.assertEqual(process.returncode, 0, messages)
        self.assertEqual(self.files(), sorted(f"{source}.wav" for source in SOURCES))
        stems = {}
        for source in SOURCES:
            data = (self.folder / f"stems/{source}.wav").read_bytes()
            self.assertEqual(struct.unpack_from("<HHI", data, 20), (3, 2, rate))
            stems[source] = array.array("f", data[data.index(b"data") + 8 :])
            self.assertTrue(all(map(math.isfinite, stems[source])))
        return stems

    def refusal(self, *arguments, **options):
        before = self.files()
        process = self.start(*arguments, **options)
        message = process.communicate()[1].splitlines()[-1]
        self.assertEqual((process.returncode, self.files()), (1, before))
        return message.removeprefix("stemk-separate: ")

    def test_stems_match_pytorch(self):
        for source, stem in self.stems().items():
            self.assertGreater(decibels(FIXTURE["stems"][source], stem[:: seeded.PROBE]), 80)

    def test_other_encodings_and_threads_give_the_same_stems(self):
        expected = self.stems()
        self.assertEqual(self.stems(wav_bytes(song(), bits=24)), expected)
        self.assertEqual(self.stems(model=model_bytes(SHAPES, dtype="F32")), expected)
        self.assertEqual(self.stems(threads=1), expected)
        from_a_pipe = SONG[:4] + b"\xff" * 4 + SONG[8:40] + b"\xff" * 4 + SONG[44:]
        self.assertEqual(self.stems(from_a_pipe), expected)

    def test_mono_is_the_same_on_both_sides(self):
        mono = song()[::2]
        doubled = wav_bytes([x for x in mono for _ in "LR"])
        self.assertEqual(self.stems(wav_bytes(mono, channels=1)), self.stems(doubled))

    def test_stems_line_up_with_a_song_at_another_rate(self):
        fast = self.stems(wav_bytes(song(6 * 4800, 48000), 48000), rate=48000)
        for source, stem in self.stems().items():
            self.assertGreater(decibels(stem[::2], fast[source][::12]), 10)

    def test_very_short_songs_keep_their_length(self):
        for frames, rate in ((1, 8000), (1, 48000), (7, 44100), (1501, 8000)):
            stems = self.stems(wav_bytes(song(frames), rate), rate=rate)
            self.assertEqual(len(stems["bass"]), 2 * frames)

    def test_silence_gives_silence(self):
        self.assertLess(max(map(abs, self.stems(wav_bytes([0] * 6000))["vocals"])), 1e-9)

    def test_loud_stems_do_not_clip(self):
        loud = self.stems(wav_bytes([64 * x for x in song()], bits=32))["drums"]
        self.assertGreater(max(loud), 1)
        self.assertGreater(decibels([64 * x for x in self.stems()["drums"]], loud), 80)

    def test_a_damaged_song_is_named(self):
        for audio, cause in (
            (SONG[:5044], "it is cut short: it has 5000 of its 19200 bytes of audio"),
            (b"not audio at all", "Format not recognised."),
            (wav_bytes([]), "it holds no audio"),
            (wav_bytes([0, math.nan], bits=32), "it is damaged: a sample is NaN, infinite or huge"),
            (wav_bytes([0] * 6, channels=6), "it has 6 channels: mix it down to one or two"),
        ):
            self.assertEqual(self.refusal(audio), f"sång 1.wav: {cause}")

    def test_a_damaged_model_is_named(self):
        name = "encoder.1.rewrite.bias"
        for model, cause in (
            (b"", "it is not a safetensors file"),
            (SONG, "it is not a safetensors file"),
            (MODEL[:500], "it is cut short, inside its header"),
            (MODEL[:-1], "it is cut short, at tensor"),
            (MODEL[:-2] + b"\xff\x7f", "holds a NaN or an infinity"),
            (MODEL.replace(b'"dtype":', b'"dtype";'), "its header is not valid JSON"),
            (MODEL.replace(b'"dtype"', b'"dtypo"'), "its header is damaged"),
            (MODEL.replace(b'"F16"', b'"I16"'), "is I16, not F32, F16 or BF16"),
            (MODEL.replace(b"HTDemucs", b"XHDemucs"), "not an HTDemucs"),
            (model_bytes({k: v for k, v in SHAPES.items() if k != name}), f"no tensor '{name}'"),
            (model_bytes(SHAPES | {name: [3]}), "has shape [3], where the model needs [32]"),
            (model_bytes(SHAPES, ARGUMENTS | {"t_gelu": False}), "its t_gelu must be true"),
            (model_bytes(SHAPES, ARGUMENTS | {"sources": ["../a"]}), "its sources must be"),
        ):
            message = self.refusal(model=model)
            self.assertTrue(message.startswith("model: ") and cause in message, message)

    def test_a_stem_never_replaces_the_song(self):
        self.stems()
        self.assertIn("a stem would replace the song", self.refusal(name="stems/vocals.wav"))
        self.assertEqual((self.folder / "stems/vocals.wav").read_bytes(), SONG)

    def test_a_failed_write_leaves_no_stem(self):
        def limit_files():
            resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))

        self.assertRegex(self.refusal(preexec_fn=limit_files), "^stems/drums.wav: .*too large")

    def test_an_interrupt_leaves_no_stem(self):
        process = self.start(wav_bytes(song() * 200))
        process.stderr.readline()
        process.send_signal(signal.SIGINT)
        self.assertIn("interrupted", process.communicate()[1])
        self.assertEqual((process.returncode, self.files()), (1, []))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
