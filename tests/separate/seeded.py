"""A tiny HTDemucs and a short song, both from seeds, in the formats that users have."""

import json
import math
import random
import struct
from pathlib import Path

FIXTURE = Path(__file__).with_name("fixture.json")
RATE = 8000
SOURCES = ["drums", "bass", "other", "vocals"]
ARGUMENTS = {
    "sources": SOURCES,
    "samplerate": RATE,
    "segment": {"_type": "fraction", "numerator": 2001, "denominator": RATE},
    "nfft": 256,
    "channels": 8,
    "depth": 2,
    "dconv_mode": 3,
    "dconv_comp": 4,
    "bottom_channels": 24,
    "t_heads": 2,
    "t_layers": 2,
}
# The fixture holds every PROBE-th sample of each stem.
PROBE = 101


def model_bytes(shapes, arguments=ARGUMENTS, dtype="F16"):
    generator = random.Random(1)
    metadata = {"klass": "demucs.htdemucs.HTDemucs", "args": "[]", "kwargs": json.dumps(arguments)}
    header, data = {"__metadata__": metadata}, b""
    for name, shape in shapes.items():
        is_gain = len(shape) == 1 and not name.endswith("bias")
        spread = 1 if len(shape) == 1 else 3 / math.sqrt(math.prod(shape[1:]))
        # Multiples of 1/1024 are the same in every type.
        values = [
            is_gain + round((generator.random() - 0.5) * spread * 1024) / 1024
            for _ in range(math.prod(shape))
        ]
        packed = struct.pack(f"<{len(values)}{'e' if dtype == 'F16' else 'f'}", *values)
        offsets = [len(data), len(data) + len(packed)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += packed
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def song(frames=4800, rate=RATE):
    """Interleaved stereo, in steps of 16 bits, with nothing near the Nyquist frequency."""
    generator = random.Random(2)
    tones = [[(generator.random() * 3000, generator.random()) for _ in range(9)] for _ in "LR"]
    return [
        round(600 + 2000 * sum(math.sin(math.tau * (f * i / rate + p)) for f, p in side)) / 32768
        for i in range(frames)
        for side in tones
    ]


def wav_bytes(samples, rate=RATE, channels=2, bits=16):
    """32 bits are floating-point."""
    if bits == 32:
        data = struct.pack(f"<{len(samples)}f", *samples)
    else:
        data = b"".join(
            round(x * 2 ** (bits - 1)).to_bytes(bits // 8, "little", signed=True) for x in samples
        )
    block = channels * bits // 8
    form = struct.pack("<HHIIHH", 3 if bits == 32 else 1, channels, rate, rate * block, block, bits)
    body = b"WAVEfmt \x10\0\0\0" + form + b"data" + struct.pack("<I", len(data)) + data
    return b"RIFF" + struct.pack("<I", len(body)) + body
