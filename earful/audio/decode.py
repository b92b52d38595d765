"""Reading any source as a stream of blocks of [samples, channels] at 16 kHz."""

import io
import os
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

import numpy as np

from earful.audio.convert import check_rate, to_standard
from earful.audio.lossless import SIGNATURES, UnreadableError, read_lossless
from earful.audio.mp3 import may_be_mp3, read_whole_mp3
from earful.audio.samples import RATE, Samples
from earful.audio.sources import Array, Opener, Reading, Source, Upload, array_and_rate
from earful.errors import AudioError

EXTENSIONS = frozenset(
    ".3gp .aac .ac3 .aif .aifc .aiff .amr .ape .au .avi .awb .caf .flac .flv .gsm .m4a .m4b .m4v .mka .mkv .mov .mp2 "
    ".mp3 .mp4 .mpeg .mpg .mpga .mts .oga .ogg .ogv .opus .sph .w64 .wav .weba .webm .wma .wmv .wv".split()
)
"""What a search of a folder takes for recordings. Reading them goes by content."""

_MAX_ARRAY_CHANNELS = 32
_ARRAY_BLOCK = 1 << 21


def decode(source: Source, reading: Reading) -> Iterator[Samples]:
    """One channel unless they are to be split. Raises `AudioError` for a source that cannot be read."""
    length = 0
    try:
        for block in _blocks(source, reading):
            length += len(block)
            reading.check_length(length / RATE)
            yield block
    except OSError as error:
        raise AudioError(f"cannot be read: {error.strerror}") from None


def _blocks(source: Source, reading: Reading) -> Iterator[Samples]:
    if isinstance(source, np.ndarray):
        return _from_array(source, RATE, reading)
    if isinstance(source, bytes | bytearray | memoryview):
        source = Upload("", bytes(source))
    if isinstance(source, Upload):
        data = source.data
        return _from_file(data if callable(data) else partial(io.BytesIO, data), source.name, reading)
    if isinstance(source, str | os.PathLike):
        name = os.fsdecode(source)
        with _open(name) as file:
            # A pipe cannot be rewound, which recognising the format needs.
            opener: Opener = partial(_open, name) if file.seekable() else partial(io.BytesIO, file.read())
        return _from_file(opener, name, reading)
    if pair := array_and_rate(source):
        return _from_array(*pair, reading)
    raise AudioError(f"expected a path, bytes, a NumPy array or (array, rate), not {type(source).__name__}")


def _open(path: str) -> BinaryIO:
    try:
        return open(path, "rb")
    except (OSError, ValueError) as error:
        raise AudioError(f"cannot be opened: {getattr(error, 'strerror', error)}") from None


def _from_file(opener: Opener, name: str, reading: Reading) -> Iterator[Samples]:
    with opener() as file:
        signature = file.read(4)
    if not signature:
        raise AudioError("the file is empty")
    given = 0
    # FFmpeg reads big-endian WAV as noise, and cannot seek to a sample.
    if first := read_lossless if signature in SIGNATURES else read_whole_mp3 if may_be_mp3(signature) else None:
        try:
            for block in first(opener, reading):
                given += len(block)
                yield block
            return
        except UnreadableError:
            pass
    from earful.audio.compressed import read_compressed  # PyAV takes a while to import.

    with opener() as file:
        for block in read_compressed(file, name, reading):
            if given < len(block):
                yield block[given:]
            given = max(given - len(block), 0)


def _from_array(array: Array, rate: int, reading: Reading) -> Iterator[Samples]:
    if array.dtype != np.int16 and array.dtype.kind != "f":
        raise AudioError(f"expected int16 or floating-point samples, not {array.dtype}")
    if array.ndim == 1 or (array.ndim == 2 and len(array) == 1):
        array = array.reshape(-1, 1)
    if array.ndim != 2 or not 0 < array.shape[1] <= _MAX_ARRAY_CHANNELS:
        raise AudioError(f"expected an array of [samples] or [samples, channels], not one of shape {array.shape}")
    check_rate(rate)
    reading.rate = rate
    reading.check_length(len(array) / rate)
    ready = rate == RATE and array.shape[1] == 1 and array.dtype in (np.int16, np.float32)
    step = len(array) + 1 if ready else _ARRAY_BLOCK * min(rate, RATE) // RATE  # One block is cut without copying.
    return to_standard((array[at : at + step] for at in range(0, len(array), step)), rate, reading.split_channels)
