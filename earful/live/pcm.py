"""Bytes of 16-bit PCM in frames of any size, perhaps after a WAV header, to samples at 16 kHz."""

import struct

import numpy as np
import soxr

from earful.audio.convert import check_rate
from earful.audio.samples import RATE, Samples
from earful.errors import AudioError

_LONGEST_HEADER = 1 << 16
_PCM_FORMATS = (1, 0xFFFE)
_OTHER_FILES = (b"fLaC\0", b"OggS\0", b"\x1a\x45\xdf\xa3", b"ID3\x03\0", b"ID3\x04\0")
_NOTHING = np.zeros(0, np.int16)


class Pcm:
    """What it gives does not depend on where the frames fall."""

    def __init__(self, rate: int) -> None:
        check_rate(rate)
        self.rate, self._channels = rate, 1
        self._rest, self._started = b"", False
        self._resampler: soxr.ResampleStream | None = None

    def seconds_in(self, size: int) -> float:
        return size / 2 / self._channels / self.rate

    def feed(self, data: bytes) -> Samples:
        self._rest += data
        if not self._started and not self._start():
            return _NOTHING
        count = len(self._rest) // (2 * self._channels) * self._channels
        samples, self._rest = np.frombuffer(self._rest, "<i2", count), self._rest[2 * count :]
        if self._channels > 1:
            samples = samples.reshape(-1, self._channels).mean(1).astype(np.int16)
        return self._resampled(samples, last=False)

    def finish(self) -> Samples:
        """What the resampler still holds."""
        return self._resampled(_NOTHING, last=True)

    def _resampled(self, samples: Samples, last: bool) -> Samples:
        if self._resampler is None:
            return samples
        # In floats, since soxr would dither integers at random.
        resampled: Samples = self._resampler.resample_chunk(samples.astype(np.float32), last)
        return resampled.round().clip(-(2**15), 2**15 - 1).astype(np.int16)

    def _start(self) -> bool:
        if len(self._rest) < 12:
            return False
        if self._rest.startswith(_OTHER_FILES):
            raise AudioError("this is a compressed file, and a live stream takes 16-bit PCM")
        if self._rest.startswith(b"RIFF") and self._rest[8:12] == b"WAVE" and not self._read_header():
            return False
        if self.rate != RATE:
            self._resampler = soxr.ResampleStream(self.rate, RATE, 1)
        self._started = True
        return True

    def _read_header(self) -> bool:
        """Whether all of it has come."""
        at = 12
        while at + 8 <= len(self._rest):
            name, size = struct.unpack_from("<4sI", self._rest, at)
            if name == b"data":
                self._rest = self._rest[at + 8 :]
                return True
            if name == b"fmt " and at + 24 <= len(self._rest):
                kind, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", self._rest, at + 8)
                if kind not in _PCM_FORMATS or bits != 16 or not channels:
                    raise AudioError("the WAV header is not that of 16-bit PCM")
                check_rate(rate)
                self.rate, self._channels = rate, channels
            at += 8 + size + size % 2
            if at > _LONGEST_HEADER:
                raise AudioError("the WAV header is too long")
        return False
