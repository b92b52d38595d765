"""One live stream, with no waiting and no network: its driver runs the speech detector and the model for it.

Finals depend only on the samples. The clock decides how often there is a partial, and how urgent a final is.
"""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import numpy.typing as npt

from earful.audio.cut import Piece
from earful.audio.samples import RATE, Samples
from earful.engine.tasks import Urgency
from earful.live.endpoints import Endpointer
from earful.models.listening import SPEECH_FRAME, Heard, Span
from earful.models.speech import SpeechModel
from earful.models.speech_detector import Memory
from earful.options import CallOptions
from earful.results import Transcript

MOST_BUFFERED = 120 * RATE
"""A driver gives no more audio while this much awaits its final."""
SLICE_BYTES = 1 << 16
"""It gives a large frame in slices, so that the limit holds within one too."""

_DETECTED_AT_ONCE = 250
_PARTIAL_SECONDS = 0.9
"""A little under a second, so that with frames of 250 ms there is one every fourth frame."""
_LEAST_FOR_PARTIAL = RATE * 9 // 10
_FAINT_PEAK, _MOST_GAIN, _PEAK_DECAY = 0.3 * 2**15, 30, 0.998
_AHEAD_SECONDS, _CATCH_UP = 1.5, 1.5


class Answer(Protocol):
    """A future, of threads or of asyncio."""

    def done(self) -> bool: ...
    def cancel(self) -> bool: ...
    def result(self) -> list[Heard]: ...


class Pending(NamedTuple):
    answer: Answer
    samples: int


class Stream:
    def __init__(self, model: SpeechModel, options: CallOptions, infer: Callable[[Span, Urgency], Answer]) -> None:
        self._model, self.options, self._infer = model, options, infer
        self.memory = Memory()
        self.finals: deque[Pending] = deque()
        self._audio, self._first_frame = bytearray(), 0
        self._endpointer = Endpointer()
        self._peak = 0.0
        self._recalled: tuple[Piece, ...] = ()
        self._partial: Answer | None = None
        self._partial_asked, self._partial_text = -math.inf, ""
        self._lead_seconds, self._fed = 0.0, time.monotonic()

    @property
    def buffered(self) -> int:
        return len(self._audio) // 2 + sum([final.samples for final in self.finals])

    @property
    def undetected_frames(self) -> int:
        return self._first_frame + len(self._audio) // (2 * SPEECH_FRAME) - self._endpointer.frame

    @property
    def is_ahead(self) -> bool:
        """Whether the audio comes faster than it is spoken, as a file's does."""
        return self._lead_seconds > _AHEAD_SECONDS

    def add(self, samples: Samples) -> None:
        """16-bit, at 16 kHz."""
        now = time.monotonic()
        self._lead_seconds = max(self._lead_seconds - _CATCH_UP * (now - self._fed), 0) + len(samples) / RATE
        self._lead_seconds, self._fed = min(self._lead_seconds, MOST_BUFFERED / RATE / 4), now
        self._audio += samples.data

    def next_chunk(self) -> npt.NDArray[np.float32]:
        """Whole frames for the detector, which is deaf to a faint voice. Its answer goes to `detected`."""
        first = self._endpointer.frame
        frames = self._samples(first, first + min(self.undetected_frames, _DETECTED_AT_ONCE))
        chunk = frames.astype(np.float32).reshape(-1, SPEECH_FRAME)
        gains = []
        for peak in np.abs(chunk).max(1).tolist():
            self._peak = max(peak, self._peak * _PEAK_DECAY, _FAINT_PEAK / _MOST_GAIN)
            gains.append(max(_FAINT_PEAK / self._peak, 1) * 2.0**-15)
        chunk *= np.array(gains, np.float32)[:, None]
        return chunk.ravel()

    def detected(self, probabilities: list[float]) -> None:
        endpointer = self._endpointer
        for start, end in endpointer.advance(probabilities):
            self._ask_final(start, end)
        self._forget(endpointer.earliest_needed)
        if endpointer.start is not None and endpointer.is_in_speech and not self.finals:
            self._ask_partial(endpointer.start)

    def flush(self) -> None:
        """End the open utterance, once all whole frames are detected. Times go on from here."""
        endpointer = self._endpointer
        if endpointer.start is not None:
            self._ask_final(endpointer.start, endpointer.frame + 1)
        self._forget(endpointer.frame)
        self._endpointer, self.memory, self._peak = Endpointer(endpointer.frame), Memory(), 0.0

    def take_final(self) -> Transcript | None:
        """The oldest, if it is ready."""
        if not self.finals or not self.finals[0].answer.done():
            return None
        self._partial_text = ""
        return self._transcript(self.finals.popleft().answer)

    def partial(self) -> str:
        """The latest text of the oldest utterance whose final has not been taken."""
        if self._partial and self._partial.done():
            answer, self._partial = self._partial, None
            self._partial_text = self._transcript(answer).text or self._partial_text
        return self._partial_text

    def close(self) -> None:
        """Free the model of what is still asked of it."""
        self._drop_partial()
        while self.finals:
            self.finals.pop().answer.cancel()

    def _ask_final(self, start: int, end: int) -> None:
        self._drop_partial()
        span = self._span(start, end)
        urgency = Urgency.REQUEST if self.is_ahead else Urgency.FINAL
        self.finals.append(Pending(self._infer(span, urgency), span.length))
        if self._model.recalls(span.pieces[0], self._recalled, self.options):
            self._recalled += (span.pieces[0],)

    def _ask_partial(self, start: int) -> None:
        """One at a time, so that under load they become rarer."""
        self.partial()
        now, end = time.monotonic(), self._endpointer.frame
        is_due = self._partial is None and now - self._partial_asked >= _PARTIAL_SECONDS
        if is_due and (end - start) * SPEECH_FRAME >= _LEAST_FOR_PARTIAL:
            self._partial, self._partial_asked = self._infer(self._span(start, end), Urgency.PARTIAL), now

    def _drop_partial(self) -> None:
        if self._partial:
            self._partial.cancel()
        self._partial = None

    def _span(self, start: int, end: int) -> Span:
        return Span([Piece(self._samples(start, end), start * SPEECH_FRAME)], self.options, self._recalled)

    def _samples(self, start: int, end: int) -> Samples:
        first, last = (2 * SPEECH_FRAME * (frame - self._first_frame) for frame in (start, end))
        return np.frombuffer(self._audio[first:last], np.int16)

    def _forget(self, before: int) -> None:
        del self._audio[: 2 * SPEECH_FRAME * (before - self._first_frame)]
        self._first_frame = before

    def _transcript(self, answer: Answer) -> Transcript:
        return self._model.assemble("", answer.result(), (), self.options)
