"""The stems of plain WAV songs, and the messages for bad songs and models."""

import math
import struct

import seeded
from harness import FIXTURE, MODEL, NAME, SHAPES, SONG, Case, decibels, main
from seeded import ARGUMENTS, model_bytes, song, wav_bytes


class Separate(Case):
    def test_stems_match_pytorch(self):
        for source, stem in self.stems().items():
            self.assertGreater(decibels(FIXTURE["stems"][source], stem[:: seeded.PROBE]), 80)

    def test_reduced_precision_is_close_to_the_default(self):
        self.succeed(self.start(to=("close", "--precision", "reduced")))
        close = self.read_stems("close")
        for source, stem in self.stems().items():
            self.assertGreater(decibels(stem, close[source]), 55)

    def test_other_encodings_and_threads_give_the_same_stems(self):
        expected = self.stems()
        self.assertEqual(self.stems(wav_bytes(song(), bits=24)), expected)
        self.assertEqual(self.stems(model=model_bytes(SHAPES, dtype="F32")), expected)
        self.assertEqual(self.stems(threads=1), expected)

    def test_a_wav_from_a_pipe_gives_the_same_stems(self):
        expected = self.stems()
        for size in (0, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF):
            field = struct.pack("<I", size)
            self.assertEqual(
                self.stems(SONG[:4] + field + SONG[8:40] + field + SONG[44:]), expected
            )

    def test_mono_is_the_same_on_both_sides(self):
        mono = song()[::2]
        doubled = wav_bytes([x for x in mono for _ in "LR"])
        self.assertEqual(self.stems(wav_bytes(mono, channels=1)), self.stems(doubled))

    def test_surround_is_mixed_down(self):
        left, right = song()[::2], song()[1::2]
        # The order is left, right, centre, low frequencies, back left and back right.
        six = [x for a, b in zip(left, right, strict=True) for x in (a, 0, b, 0, 0, a)]
        half = math.sqrt(0.5)
        two = [x for a, b in zip(left, right, strict=True) for x in (a + half * b, half * (a + b))]
        expected = self.stems(wav_bytes(two, bits=32))["bass"]
        self.assertGreater(decibels(expected, self.stems(wav_bytes(six, channels=6))["bass"]), 80)

    def test_stems_line_up_with_a_song_at_another_rate(self):
        fast = self.stems(wav_bytes(song(6 * 4800, 48000), 48000), rate=48000)
        for source, stem in self.stems().items():
            self.assertGreater(decibels(stem[::2], fast[source][::12]), 40)

    def test_a_tone_above_the_model_s_band_does_not_alias(self):
        plain = song(6 * 4800, 48000)
        fade = [math.sin(math.pi * i / len(plain)) ** 2 for i in range(len(plain))]
        mixed = [
            x + 0.2 * fade[i] * math.sin(math.tau * 4400 * (i // 2) / 48000)
            for i, x in enumerate(plain)
        ]
        stems = [self.stems(wav_bytes(x, 48000, bits=32), rate=48000) for x in (plain, mixed)]
        self.assertGreater(decibels(stems[0]["bass"], stems[1]["bass"]), 100)

    def test_very_short_songs_keep_their_length(self):
        for frames, rate in ((1, 8000), (1, 48000), (7, 44100), (1501, 8000)):
            stems = self.stems(wav_bytes(song(frames), rate), rate=rate)
            self.assertEqual(len(stems["bass"]), 2 * frames)
            self.assertTrue(any(stems["bass"]))

    def test_silence_gives_silence(self):
        self.assertLess(max(map(abs, self.stems(wav_bytes([0] * 6000))["vocals"])), 1e-9)

    def test_loud_stems_do_not_clip(self):
        loud = self.stems(wav_bytes([64 * x for x in song()], bits=32))["drums"]
        self.assertGreater(max(loud), 1)
        self.assertGreater(decibels([64 * x for x in self.stems()["drums"]], loud), 80)

    def test_a_damaged_song_is_named(self):
        for audio, cause in (
            (SONG[:5044], "it is damaged or cut short after"),
            (SONG[: 44 + 16384], "cut short"),
            (b"", "it is empty"),
            (b"not audio at all", "it cannot be read as audio"),
            (wav_bytes([]), "it holds no audio"),
            (wav_bytes([0, math.nan], bits=32), "it is damaged: a sample is NaN, infinite or huge"),
            (wav_bytes([0] * 9, channels=9), "its 9 channels at 8000 Hz cannot be converted"),
            (wav_bytes(song(), rate=999), "its sample rate is not from 1000 to 768000 Hz"),
        ):
            self.assertRegex(self.refusal(audio), f"^{NAME}: .*{cause}")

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


if __name__ == "__main__":
    main()
