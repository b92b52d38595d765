"""Where utterances start and end. It counts in the speech detector's frames, and knows nothing of the clock."""

from collections.abc import Iterable, Iterator

import numpy as np

from earful.audio.samples import RATE
from earful.models.listening import SPEECH_FRAME


def _frames(seconds: float) -> int:
    return round(seconds * RATE / SPEECH_FRAME)


_STARTS, _GOES_ON = 0.3, 0.15
"""Probabilities of speech. They are low, since a noise costs only a transcription and a miss costs words."""
_LEAD_IN, _LEAD_OUT = _frames(0.5), _frames(0.3)
_ENDINGS = ((0, _frames(0.5)), (_frames(10), _frames(0.3)), (_frames(16), _frames(0.13)))
"""From each length of utterance on, the pause that ends it."""
_LONGEST = _frames(24)
_CUT_WITHIN = _frames(6)
_PAUSE_WINDOW = np.hanning(9)


class Endpointer:
    def __init__(self, first_frame: int = 0) -> None:
        self.frame = self._last_end = first_frame
        """The next one."""
        self.start: int | None = None
        """Of the open utterance."""
        self._last_speech = 0
        self._recent: list[float] = []

    @property
    def earliest_needed(self) -> int:
        return max(self.frame - _LEAD_IN, self._last_end) if self.start is None else self.start

    @property
    def is_in_speech(self) -> bool:
        return self.start is not None and self.frame - self._last_speech < _LEAD_OUT

    def advance(self, probabilities: Iterable[float]) -> Iterator[tuple[int, int]]:
        """The utterances that end within these frames."""
        for probability in probabilities:
            if self.start is None and probability >= _STARTS:
                self.start, self._recent = self.earliest_needed, []
            self.frame += 1
            if self.start is None:
                continue
            self._recent.append(probability)
            if probability >= _GOES_ON:
                self._last_speech = self.frame
            length, pause = self.frame - self.start, self.frame - self._last_speech
            if pause and any(length >= shortest and pause >= enough for shortest, enough in _ENDINGS):
                self._last_end = self._last_speech + min(pause, _LEAD_OUT)
                yield self.start, self._last_end
                self.start = None
            elif length >= _LONGEST:
                after = self._recent[-_CUT_WITHIN:]
                best = int(np.convolve(after, _PAUSE_WINDOW, "valid").argmin()) + len(_PAUSE_WINDOW) // 2
                self._recent, cut = after[best:], self.frame - len(after) + best
                yield self.start, cut
                self.start = cut
