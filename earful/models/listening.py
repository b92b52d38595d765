"""How a model asks the device for things.

A listener is a generator that yields what it needs and is sent the answer, so that the needs of many
pieces share batches. Most pieces need one run of the network and no more.
"""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import numpy.typing as npt

from earful.audio.cut import Piece
from earful.audio.samples import Samples
from earful.options import CallOptions
from earful.search.found import Hypothesis

SPEECH_FRAME = 512
"""The samples that the speech detector judges at a time."""
SPEECH = 0.5
"""From this probability on, a frame is speech."""

_PEAK_RANGE = (0.3, 1.0)

Stretch = tuple[int, int]
"""A start and an end, in samples."""


class Span(NamedTuple):
    """Up to ten minutes of one source's consecutive pieces."""

    pieces: list[Piece]
    options: CallOptions
    recalled: Sequence[Piece] = ()
    """Pieces of earlier spans that the model needs again. A source's spans may run on different devices."""

    @property
    def length(self) -> int:
        """In samples."""
        return sum([len(piece.samples) for piece in self.pieces])


class Heard(NamedTuple):
    """What `infer` made of one piece."""

    start: int
    length: int
    channel: int
    found: npt.NDArray[np.float32]
    """Tokens, or a voice's statistics."""
    missed: Sequence[Stretch] = ()
    """Speech that got no words, from the start of the piece."""
    looped: Sequence[Stretch] = ()
    """Speech on which the model kept repeating itself."""
    language: str | None = None
    """If the model detected it."""
    ranked: Sequence[Hypothesis] = ()
    """From a beam search: best first, starting with `found`."""


class Run(NamedTuple):
    """Answered with what the network's search finds in the samples."""

    samples: Samples
    guide: Any
    """What that search is to be told of them."""


class Detect(NamedTuple):
    """Answered with the probability of speech in each `SPEECH_FRAME`."""

    samples: Samples


class Together(NamedTuple):
    """Answered with each listener's result. They run side by side."""

    listeners: "Sequence[Listener[Any]]"


Outcome = TypeVar("Outcome")
Listener = Generator[Run | Detect | Together, Any, Outcome]


def together(listeners: Sequence[Listener[Outcome]]) -> Listener[list[Outcome]]:
    if len(listeners) > 1:
        results: list[Outcome] = yield Together(listeners)
        return results
    return [(yield from listeners[0])] if listeners else []


def detector_gain(samples: Samples) -> np.float32:
    """What to multiply samples by for the detector. It is deaf to a faint recording, which a model is not."""
    peak = max(float(samples.max()), -float(samples.min()), 1e-9)
    level = peak / (2**15 if samples.dtype == np.int16 else 1)
    return np.float32(min(max(level, _PEAK_RANGE[0]), _PEAK_RANGE[1]) / peak)


def detect(samples: Samples) -> Listener[npt.NDArray[np.float32]]:
    speech: npt.NDArray[np.float32] = yield Detect(samples * detector_gain(samples))
    return speech


def runs(flags: npt.NDArray[np.bool_], shortest: int) -> list[tuple[int, int]]:
    """The start and end of each unbroken run of at least so many true flags."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if end - start >= shortest]
