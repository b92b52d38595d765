"""Short MP3s that are whole, such as a speech corpus's: libsndfile decodes them faster than FFmpeg.

It stops early in joined and damaged files, so those, and any that may be, are left to FFmpeg.
"""

import io
import re
from collections.abc import Iterator
from functools import cache, partial

from earful.audio.convert import to_standard
from earful.audio.lossless import UnreadableError, opened
from earful.audio.samples import Samples
from earful.audio.sources import Opener, Reading

_LARGEST_FILE = 2 << 20
_MOST_FRAMES = 4000
_END_TAG = 128
_LENGTH_HEADER = re.compile(rb"(?:Xing|Info).{4}(.{4})", re.DOTALL)
_LAYER_3_OF_MPEG_1 = (0xFA, 0xFB)
_RATES = (44_100, 48_000, 32_000)
_KILOBITS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_FRAME_SAMPLES = 1152
_TRIMMED_FRAMES = 4
"""An encoder's header frame, its delay and its padding."""


def may_be_mp3(signature: bytes) -> bool:
    return signature.startswith((b"ID3", b"\xff"))


def read_whole_mp3(opener: Opener, reading: Reading) -> Iterator[Samples]:
    with opener() as file:
        data = file.read(_LARGEST_FILE + 1)
    if len(data) > _LARGEST_FILE:
        raise UnreadableError
    if data.startswith(b"ID3"):  # Its size has seven bits to a byte.
        data = data[10 + sum(byte << 7 * place for place, byte in enumerate(data[9:5:-1])) :]
    if data[-_END_TAG:].startswith(b"TAG"):
        data = data[:-_END_TAG]
    frames = _count_frames(data)
    header = _LENGTH_HEADER.search(data[:52])
    if not _TRIMMED_FRAMES < frames <= _MOST_FRAMES or (header and frames - int.from_bytes(header[1]) not in (0, 1)):
        raise UnreadableError
    with opened(partial(io.BytesIO, data)) as sound:
        # At once: soundfile seeks between reads, which clicks. With no header, its length is a guess.
        samples = sound.read(min(sound.frames, frames * _FRAME_SAMPLES), "float32", always_2d=True)
        reading.rate = rate = sound.samplerate
    if len(samples) < (frames - _TRIMMED_FRAMES * bool(header)) * _FRAME_SAMPLES:
        raise UnreadableError
    return to_standard([samples], rate, reading.split_channels)


def _count_frames(data: bytes) -> int:
    """0 unless frames of one rate and one number of channels fill the data exactly."""
    sizes = _frame_sizes(data[2] >> 2 & 3, data[3] >= 0xC0) if len(data) > 4 else {}
    at = frames = 0
    while size := sizes.get(data[at : at + 4]):
        at += size
        frames += 1
    return frames if at == len(data) else 0


@cache
def _frame_sizes(rate: int, mono: bool) -> dict[bytes, int]:
    """By the four bytes of a frame's header."""
    return {
        bytes([0xFF, kind, number << 4 | rate << 2 | flags, last]): 144_000 * kilobits // _RATES[rate] + (flags >> 1)
        for kind in _LAYER_3_OF_MPEG_1 * (rate < len(_RATES))
        for number, kilobits in enumerate(_KILOBITS, 1)
        for flags in range(4)
        for last in (range(0xC0, 0x100, 4) if mono else range(0, 0xC0, 4))
    }
