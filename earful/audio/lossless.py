"""WAV, FLAC, AIFF and their like, through libsndfile. They seek exactly, so long ones are read in parallel."""

import io
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
import soundfile

from earful.ahead import map_ahead
from earful.audio.convert import check_rate, to_standard
from earful.audio.samples import RATE, Samples
from earful.audio.sources import CUT_SHORT, Opener, Reading
from earful.machine import usable_cores

SIGNATURES = (b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b"fLaC", b"NIST", b".snd", b"caff")

_RANGE_VALUES = 1 << 21
_MAX_THREADS = 16
_SMALL_FILE = 2 << 20
_UNKNOWN_SIZE = 0x7FFF0000
"""Programs that stream a file put at least this, or zero, in its header."""


class UnreadableError(Exception):
    """libsndfile can read no further. FFmpeg may."""


def read_lossless(opener: Opener, reading: Reading) -> Iterator[Samples]:
    with opened(opener) as sound:
        if not 0 < sound.frames < 2**48 or sound.subtype.startswith("MPEG"):
            raise UnreadableError
        check_rate(sound.samplerate)
        reading.rate = sound.samplerate
        reading.check_length(sound.frames / sound.samplerate)
        if _is_cut_short(sound, opener):
            reading.warn(CUT_SHORT)
        if not sound.seekable():  # GSM and some other telephone codecs
            blocks = sound.blocks(_RANGE_VALUES // 8, frames=sound.frames, dtype="float32", always_2d=True)
            yield from to_standard(blocks, sound.samplerate, reading.split_channels)
            return
        # Whole seconds, so that each range starts on a sample at both rates.
        step = sound.samplerate * max(_RANGE_VALUES // (max(sound.samplerate, RATE) * sound.channels), 1)
        starts = range(0, sound.frames, step)
        if len(starts) == 1:
            yield _read_range(sound, 0, step, reading)
            return

    def read(start: int) -> Samples:
        with opened(opener) as sound:
            return _read_range(sound, start, step, reading)

    yield from map_ahead(read, starts, reading.threads or min(usable_cores(), _MAX_THREADS))


@contextmanager
def opened(opener: Opener) -> Iterator[soundfile.SoundFile]:
    try:
        with opener() as file, soundfile.SoundFile(_handle(file)) as sound:
            yield sound
    except soundfile.LibsndfileError:
        raise UnreadableError from None


def _handle(file: BinaryIO) -> BinaryIO | int:
    """Given a descriptor, libsndfile reads without calling back into Python. It closes the one it gets."""
    if isinstance(getattr(file, "raw", None), io.FileIO):
        return os.dup(file.fileno())
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if sys.platform == "linux" and size <= _SMALL_FILE:
        # Each callback waits for the interpreter lock, which a busy server seldom has free.
        with open(os.memfd_create("audio"), "r+b", buffering=0) as copy:
            copy.write(file.read())
            copy.seek(0)
            return os.dup(copy.fileno())
    return file


def _is_cut_short(sound: soundfile.SoundFile, opener: Opener) -> bool:
    """libsndfile takes the length from the file's size, and tells of a header that says more only in its log."""
    if sound.format == "NIST":
        with opener() as file:
            stated = re.search(rb"sample_count -i (\d+)", file.read(1024))
        return stated is not None and int(stated[1]) > sound.frames
    sizes = re.search(r"^ *(?:data|SSND|Riff size) *: (\d+) \(should be (\d+)\)", sound.extra_info, re.MULTILINE)
    return sizes is not None and int(sizes[2]) + 8 < int(sizes[1]) < _UNKNOWN_SIZE


def _read_range(sound: soundfile.SoundFile, start: int, length: int, reading: Reading) -> Samples:
    """Resampled with a margin on both sides, so that ranges join without a seam."""
    rate = sound.samplerate
    unit = rate // math.gcd(rate, RATE)
    margin = 0 if rate == RATE else math.ceil(0.1 * rate / unit) * unit
    first, last = max(start - margin, 0), min(start + length + margin, sound.frames)
    if first:
        sound.seek(first)
    block = sound.read(last - first, "int16" if sound.subtype == "PCM_16" else "float32", always_2d=True)
    if len(block) < last - first:
        raise UnreadableError
    parts = list(to_standard([block], rate, reading.split_channels))
    samples = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return samples[(start - first) * RATE // rate :][: length * RATE // rate]
