"""The speech detector for all of an ingress replica's streams, in batches.

It runs here and not on the model's device: it is cheap, it answers at once whatever the model has
queued, and its state outlives a model replica.
"""

import asyncio
import time

import torch

from earful.live.stream import Stream
from earful.live.transcriber import cpu_detector
from earful.models.listening import SPEECH_FRAME

_GATHER_SECONDS = 0.02
_FRAMES_AT_ONCE = 2000
"""About 50 ms of work, for which the event loop does nothing else."""


class Detection:
    def __init__(self) -> None:
        torch.set_num_threads(1)
        self._detector = cpu_detector()
        self._waiting: dict[Stream, asyncio.Future[None]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def request(self, stream: Stream) -> "asyncio.Future[None]":
        """Done once all of the stream's whole frames are detected."""
        loop = asyncio.get_running_loop()
        if stream not in self._waiting:
            self._waiting[stream] = loop.create_future()
        self._timer = self._timer or loop.call_later(_GATHER_SECONDS, self._run)
        return self._waiting[stream]

    def forget(self, stream: Stream) -> None:
        self._waiting.pop(stream, None)

    def _run(self) -> None:
        self._timer, started = None, time.monotonic()
        batch, chunks, frames = [], [], 0
        for stream in self._waiting:
            if frames >= _FRAMES_AT_ONCE:
                break
            batch.append(stream)
            if stream.undetected_frames:
                chunks.append((stream, stream.next_chunk()))
                frames += len(chunks[-1][1]) // SPEECH_FRAME
        if chunks:
            found = self._detector.follow([chunk for _, chunk in chunks], [stream.memory for stream, _ in chunks])
            for (stream, _), probabilities in zip(chunks, found, strict=True):
                stream.detected(probabilities)
        for stream in batch:
            done = self._waiting.pop(stream)
            if stream.undetected_frames:
                self._waiting[stream] = done  # at the back
            elif not done.done():
                done.set_result(None)
        if self._waiting:  # Files sent at full speed leave the event loop a third of its time.
            self._timer = asyncio.get_running_loop().call_later((time.monotonic() - started) / 2, self._run)
