"""A live stream in Python, on an engine."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch

from earful.audio.convert import as_float
from earful.audio.samples import RATE, Samples
from earful.engine.engine import Engine
from earful.engine.tasks import Turn
from earful.errors import AudioError
from earful.live.pcm import Pcm
from earful.live.stream import MOST_BUFFERED, SLICE_BYTES, Stream
from earful.models.speech import SpeechModel
from earful.models.speech_detector import SpeechDetector
from earful.results import Transcript


@cache
def cpu_detector() -> SpeechDetector:
    return SpeechDetector(torch.device("cpu"))


class LiveTranscriber:
    """Give it audio as it comes. Streams on one engine share its batches, from one thread or many.

    The settings are those of `Engine.transcribe`, and times count from the first audio.
    Raises `AudioError` for a rate or a WAV header that cannot be used.
    """

    def __init__(self, engine: Engine, sample_rate: int = RATE, **settings: Any) -> None:
        model, worker, options = engine.parts("transcribe", **settings | {"channels": "mix"})
        assert isinstance(model, SpeechModel)
        caller = object()
        self._stream = Stream(model, options, lambda span, urgency: worker.submit(span, Turn(caller, urgency)))
        self._rate, self._pcm = sample_rate, Pcm(sample_rate)

    @property
    def partial(self) -> str:
        """The text so far of the utterance that is being spoken."""
        return self._stream.partial()

    def feed(self, audio: bytes | np.ndarray[Any, Any]) -> list[Transcript]:
        """Takes 16-bit PCM or an array of samples, and returns the utterances that are ready, without waiting."""
        data, finals = _as_pcm(audio), list[Transcript]()
        for at in range(0, len(data), SLICE_BYTES):
            self._add(self._pcm.feed(data[at : at + SLICE_BYTES]))
            finals += self._finals(leave=MOST_BUFFERED)
        return finals + list(self._finals(leave=MOST_BUFFERED))

    def finish(self) -> list[Transcript]:
        """End the open utterance, and wait for all that remain. More audio may follow."""
        self._add(self._pcm.finish())
        self._stream.flush()
        self._pcm = Pcm(self._rate)
        return list(self._finals(leave=-1))

    def _add(self, samples: Samples) -> None:
        self._stream.add(samples)
        while self._stream.undetected_frames:
            self._stream.detected(cpu_detector().follow([self._stream.next_chunk()], [self._stream.memory])[0])

    def _finals(self, leave: int) -> Iterator[Transcript]:
        stream = self._stream
        while stream.finals:
            if stream.buffered > leave:
                stream.finals[0].answer.result()
            if (final := stream.take_final()) is None:
                return
            yield final


def _as_pcm(audio: bytes | np.ndarray[Any, Any]) -> bytes:
    if not isinstance(audio, np.ndarray):
        return bytes(audio)
    if audio.size not in audio.shape or (audio.dtype != np.int16 and audio.dtype.kind != "f"):
        raise AudioError(f"expected one channel of int16 or floating-point samples, not {audio.dtype} {audio.shape}")
    if audio.dtype.kind == "f":
        audio = (as_float(audio) * 2**15).round().clip(-(2**15), 2**15 - 1)
    return audio.astype("<i2").tobytes()
