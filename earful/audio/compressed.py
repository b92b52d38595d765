"""Every other format, and the sound of videos, through the FFmpeg inside PyAV."""

import os
from collections.abc import Iterator
from itertools import groupby
from typing import Any, BinaryIO

import av
import numpy as np

from earful.audio.convert import to_standard
from earful.audio.samples import Samples
from earful.audio.sources import CUT_SHORT, Array, Reading
from earful.errors import AudioError

FORMATS = "WAV, FLAC, MP3, Ogg, Opus, M4A, AAC, WebM, AIFF, SPHERE, AMR, GSM and the sound of videos"

_CONTAINERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,gsm,loas,matroska,mov,mp3,mpeg,mpegts,nistsphere,ogg,w64,wav,wv"
)
_OPTIONS = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
"""Only containers that hold their own sound, and no way to open anything else: a playlist goes nowhere."""

_LENIENT: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
"""Tags need not be UTF-8. PyAV 19 knows that by itself, but needs Python 3.12."""

_GSM_FRAME = 33
_BLOCK_SAMPLES = 1 << 18
_GAP_SECONDS = (0.1, 600)
"""A jump in the timestamps of this size is a dropout, kept as silence. A larger one is a new clock."""

_TIMED = ("mov", "matroska", "flv", "mpegts")


def read_compressed(file: BinaryIO, name: str, reading: Reading) -> Iterator[Samples]:
    # GSM has no header, only four marker bits in each frame.
    marked = all(byte >> 4 == 0xD for byte in file.read(8 * _GSM_FRAME)[::_GSM_FRAME])
    headerless = "gsm" if marked and name.lower().endswith(".gsm") else None
    file.seek(0)
    try:
        container = av.open(_Nameless(file), "r", headerless, container_options=_OPTIONS, **_LENIENT)
    except (av.FFmpegError, OSError):
        raise AudioError(
            f"cannot be decoded: it is damaged, or not in a known format. Earful reads {FORMATS}."
        ) from None
    with container:
        stream = container.streams.best("audio")
        if stream is None or stream.codec_context is None:
            raise AudioError("cannot be decoded: it has no sound track in a known format")
        track = _Track(container, stream, reading)
        reading.check_length(track.declared_seconds or 0)
        # A stream may change its rate or channels on the way, as joined MP3 files do.
        for (rate, _), blocks in groupby(track.blocks(), lambda pair: (pair[0], pair[1].shape[1])):
            reading.rate = reading.rate or rate
            yield from to_standard((block for _, block in blocks), rate, reading.split_channels)
        if not track.seconds and track.damaged:
            raise AudioError("cannot be decoded: its sound track is damaged")
        if track.damaged or track.ends_early(file):
            reading.warn(CUT_SHORT)


class _Nameless:
    """FFmpeg lets a file's name sway its guess at the format."""

    def __init__(self, file: BinaryIO) -> None:
        self.read, self.tell, self._file = file.read, file.tell, file

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError, OverflowError):  # A damaged index points anywhere.
            return -1


class _Track:
    def __init__(self, container: Any, stream: Any, reading: Reading) -> None:
        self._container, self._stream, self._reading = container, stream, reading
        self._kind = container.format.name.split(",")[0]
        self._last_byte = 0
        self.seconds, self.damaged = 0.0, False

    @property
    def declared_seconds(self) -> float | None:
        """The length that the file states. FFmpeg's estimates from the bit rate are left out."""
        stream = self._stream
        if stream.duration and (self._kind in ("mov", "flac") or (self._kind == "mp3" and stream.start_time)):
            return float(stream.duration * stream.time_base)
        return None

    def blocks(self) -> Iterator[tuple[int, Array]]:
        """The rate and [samples, channels] of each block; frames are gathered in C, as they are tiny."""
        fifo, timed = av.AudioFifo(), self._kind in _TIMED
        origin, tick = (self._container.start_time or 0) / av.time_base, float(self._stream.time_base)
        for frame in self._frames():
            rate = frame.sample_rate
            gap = frame.pts * tick - origin - self.seconds if timed and frame.pts is not None else 0
            if gap > _GAP_SECONDS[1]:
                origin += gap
            elif gap > _GAP_SECONDS[0]:
                yield from _drain(fifo)
                for left in range(round(gap * rate), 0, -_BLOCK_SAMPLES):
                    yield rate, np.zeros((min(left, _BLOCK_SAMPLES), frame.layout.nb_channels), np.float32)
                self.seconds += gap
            frame.pts = None
            try:
                fifo.write(frame)
            except ValueError:  # The rate or the channels have changed.
                yield from _drain(fifo)
                fifo = av.AudioFifo()
                fifo.write(frame)
            self.seconds += frame.samples / (rate or 1)
            if fifo.samples >= _BLOCK_SAMPLES:
                yield from _drain(fifo)
        yield from _drain(fifo)

    def _frames(self) -> Iterator[Any]:
        """What can be decoded: a damaged packet costs only itself."""
        index, matroska = self._stream.index, self._kind == "matroska"
        try:
            for packet in self._container.demux() if matroska else self._container.demux(self._stream):
                if matroska:
                    self._last_byte = max(self._last_byte, (packet.pos or 0) + packet.size)
                    if packet.stream.index != index:
                        continue
                self.damaged |= packet.is_corrupt and self._kind != "wav"  # as the last is, with no stated length
                try:
                    yield from packet.decode()
                except av.FFmpegError:
                    self.damaged = True
        except (av.FFmpegError, IndexError):  # PyAV raises IndexError when a stream appears in mid-file.
            self.damaged = True

    def ends_early(self, file: BinaryIO) -> bool:
        if self.declared_seconds:
            return self.seconds < self.declared_seconds - 0.25
        size = file.seek(0, os.SEEK_END)
        if self._kind == "matroska":
            if self._container.duration:  # which covers the picture too, so the file's size decides
                return not _holds_its_segment(file, size)
            return size - self._last_byte > 16  # A browser's recording ends with its last packet.
        if self._kind == "ogg":
            file.seek(max(size - 65_536, 0))
            page = b"OggS" + file.read().rpartition(b"OggS")[2]
            return len(page) < 27 or not page[5] & 4 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
        return False


def _holds_its_segment(file: BinaryIO, size: int) -> bool:
    """Whether a Matroska file is as long as its header says."""
    file.seek(0)
    head = file.read(1024)
    at = head.find(b"\x18\x53\x80\x67") + 4
    width = 9 - head[at].bit_length()
    length = int.from_bytes(head[at : at + width]) & (unknown := (1 << 7 * width) - 1)
    return length == unknown or at + width + length <= size


def _drain(fifo: Any) -> Iterator[tuple[int, Array]]:
    if frame := fifo.read():
        channels = frame.layout.nb_channels
        # PyAV reads planar frames of eight or more channels out of bounds.
        if frame.format.name != "fltp" or channels >= 8:
            (frame,) = av.AudioResampler("flt").resample(frame)
        samples = frame.to_ndarray()
        yield frame.sample_rate, samples.T if frame.format.is_planar else samples.reshape(-1, channels)
