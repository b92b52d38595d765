"""One caller's stream in an ingress replica: a reply for each frame."""

import asyncio
import uuid
from typing import Any, cast

from app.refusal import Refusal
from app.service import Service
from app.vosk.messages import Config, final_message, partial_message
from earful.engine.listen import Heard
from earful.engine.prepare import Span
from earful.engine.scheduler import Turn, Urgency
from earful.errors import SetupError
from earful.live.pcm import Pcm
from earful.live.stream import MOST_BUFFERED, SLICE_BYTES, Stream
from earful.results import Word

_LEAST_TO_DETECT = 3
"""Frames. A batch for every 20 ms of each stream would cost more than it gains."""
_PATIENCE = 0.8
"""The share of a frame's length that its reply may wait for a final, so that a client in lock step keeps its pace."""
_LONG_FRAME_SECONDS = 2


class Call:
    def __init__(self, service: Service) -> None:
        self._service, self._caller = service, uuid.uuid4().int
        self._config = Config(sample_rate=service.options.sample_rate)
        self._stream = Stream(service.model, service.options.for_call({"channels": "mix"}), self._infer)
        self._pcm: Pcm | None = None
        self._unsent: list[Word] = []

    def configure(self, changes: object) -> None:
        earlier, self._config = self._config, self._config.changed(changes)
        if self._config.sample_rate != earlier.sample_rate:
            self._end_pcm()
        if self._config.language:
            options = self._stream.options.for_call({"language": self._config.language})
            try:
                self._service.model.languages.script(options.language)
            except SetupError:
                raise Refusal("invalid_request", "config.language: this model does not know that language.") from None
            self._stream.options = options

    async def hear(self, frame: bytes) -> str:
        stream, pcm = self._stream, self._pcm or Pcm(round(self._config.sample_rate))
        self._pcm, has_final = pcm, False
        for at in range(0, len(frame), SLICE_BYTES):
            while stream.buffered > MOST_BUFFERED:
                await self._next_step()
                has_final |= self._take_finals(every=False)
            stream.add(pcm.feed(frame[at : at + SLICE_BYTES]))
        seconds = pcm.seconds_in(len(frame))
        self._service.metrics.audio_seconds.inc(seconds)
        is_long = seconds >= _LONG_FRAME_SECONDS
        detected = self._service.detection.request(stream) if stream.undetected_frames >= _LEAST_TO_DETECT else None
        # A file in small frames is answered at once, so that its utterances pile up into batches.
        if is_long or not stream.is_ahead:
            deadline = asyncio.get_running_loop().time() + _PATIENCE * seconds
            await _until(deadline, [detected] if detected else [])
            await _until(deadline, [final.answer for final in stream.finals])
        if self._take_finals(every=is_long) or has_final:
            return self._final()
        return partial_message(stream.partial(), self._config)

    async def flush(self) -> str:
        """All that is pending in one final, since clients read just one."""
        self._end_pcm()
        if self._stream.undetected_frames:
            await self._service.detection.request(self._stream)
        self._stream.flush()
        while self._stream.finals:
            await self._next_step()
            self._take_finals(every=True)
        return self._final()

    def close(self) -> None:
        self._service.detection.forget(self._stream)
        self._stream.close()

    def _end_pcm(self) -> None:
        if self._pcm:
            self._stream.add(self._pcm.finish())
        self._pcm = None

    def _infer(self, span: Span, urgency: Urgency) -> "asyncio.Task[list[Heard]]":
        return asyncio.create_task(self._service.client.infer(span, Turn(self._caller, urgency)))

    async def _next_step(self) -> None:
        stream = self._stream
        if stream.undetected_frames:
            await self._service.detection.request(stream)
        else:
            await asyncio.wait([cast("asyncio.Future[Any]", stream.finals[0].answer)])

    def _take_finals(self, every: bool) -> bool:
        taken = False
        while (every or not taken) and (final := self._stream.take_final()):
            self._unsent += final.words
            taken = True
        return taken

    def _final(self) -> str:
        words, self._unsent = self._unsent, []
        return final_message(words, self._config)


async def _until(deadline: float, futures: list[Any]) -> None:
    if futures:
        await asyncio.wait(futures, timeout=deadline - asyncio.get_running_loop().time())
