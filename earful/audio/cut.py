"""Cutting a stream of samples at its pauses."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from earful.audio.samples import RATE, Samples, copy_as_float

_FRAME = RATE // 100
_PAUSE_FRAMES = 40


class Piece(NamedTuple):
    samples: Samples
    start: int = 0
    """In samples from the start of the source."""
    channel: int = 0


class PieceLengths(NamedTuple):
    """In samples."""

    whole: int
    """A source up to this long is not cut."""
    shortest: int
    """The last two pieces may be shorter, and then neither has under two fifths of what is left."""
    longest: int


class Cutter:
    """Gives consecutive pieces that cover every sample of one channel, however its blocks fall."""

    def __init__(self, lengths: PieceLengths, channel: int = 0, start: int = 0) -> None:
        self._lengths, self._channel, self._start = lengths, channel, start
        self._rest: Samples | None = None
        self._cutting = False

    def feed(self, block: Samples) -> Iterator[Piece]:
        whole, shortest, longest = self._lengths
        self._rest = block if self._rest is None else _join(self._rest, block)
        self._cutting |= len(self._rest) > whole
        while self._cutting and len(self._rest) > longest + shortest:
            yield self._take(self._rest, shortest, longest)

    def finish(self) -> Iterator[Piece]:
        """The end of the channel, never in a stub."""
        _, shortest, longest = self._lengths
        if self._rest is not None and self._cutting and (length := len(self._rest)) > longest:
            least = max(min(shortest, length * 2 // 5), length - longest)
            yield self._take(self._rest, least, length - least)
        if self._rest is not None and len(self._rest):
            yield Piece(self._rest, self._start, self._channel)

    def _take(self, rest: Samples, earliest: int, latest: int) -> Piece:
        at = earliest + quietest(rest[earliest:latest])
        piece = Piece(rest[:at], self._start, self._channel)
        self._rest, self._start = rest[at:], self._start + at
        return piece


def quietest(samples: Samples) -> int:
    """The middle of the best pause, of samples that last longer than one.

    The window tapers, so that where no pause fills it a short one still lands in its middle.
    """
    frames = samples[: len(samples) // _FRAME * _FRAME].reshape(-1, _FRAME).astype(np.float32, copy=False)
    loudness = np.sqrt(np.einsum("ij,ij->i", frames, frames))
    return (int(np.convolve(loudness, np.hanning(_PAUSE_FRAMES), "valid").argmin()) + _PAUSE_FRAMES // 2) * _FRAME


def _join(first: Samples, second: Samples) -> Samples:
    if first.dtype == second.dtype:
        return np.concatenate([first, second])
    joined = np.empty(len(first) + len(second), np.float32)
    copy_as_float(first, joined[: len(first)])
    copy_as_float(second, joined[len(first) :])
    return joined
