"""One file from its bytes to its transcript, in an ingress replica whose memory is bounded.

A short recording is decoded in one go. A long one keeps a decoder open and a few spans under way, so
only some run at once; the others wait without holding any audio, and hold up no short one.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable, Iterator

from app.model_client import ModelClient
from app.sizing import Sizing
from earful.audio.samples import RATE
from earful.audio.sources import Upload
from earful.engine.assemble import assemble
from earful.engine.listen import Heard
from earful.engine.prepare import Prepared, Span
from earful.engine.scheduler import Turn
from earful.models.interface import Model
from earful.options import TranscribeOptions
from earful.results import Transcript

_SHORT = 240 * RATE
_SHORT_SAMPLES_HELD = 3600 * RATE
_STARTING_AT_ONCE = 4

Progress = Callable[[list[Heard]], None]


class Transcriber:
    def __init__(self, model: Model, client: ModelClient, sizing: Sizing) -> None:
        self._model, self._client, self._sizing = model, client, sizing
        self._starting = asyncio.Semaphore(_STARTING_AT_ONCE)
        self._long = asyncio.Semaphore(sizing.long_recordings)
        self._held, self._released = 0, asyncio.Event()

    async def transcribe(
        self, upload: Upload, options: TranscribeOptions, caller: Hashable, progress: Progress | None = None
    ) -> Transcript:
        """`progress` is given each span's pieces in order. Raises `AudioError` and `Refusal`."""

        def prepare() -> Prepared:
            return Prepared(upload, self._model, options, self._sizing.span_seconds * RATE)

        prepared = prepare()
        async with self._starting:
            while self._held > _SHORT_SAMPLES_HELD:
                self._released.clear()
                await self._released.wait()
            head, length = await asyncio.to_thread(_head, iter(prepared))
        if length <= _SHORT:
            self._held += length
            try:
                pieces = await self._hear(head, None, caller, progress)
            finally:
                self._held -= length
                self._released.set()
            return assemble(upload.name, pieces, prepared.warnings, self._model, options)
        if self._long.locked():
            prepared, head = prepare(), deque()
        async with self._long:
            pieces = await self._hear(head, iter(prepared), caller, progress)
        return await asyncio.to_thread(assemble, upload.name, pieces, prepared.warnings, self._model, options)

    async def _hear(
        self, head: deque[Span], rest: Iterator[Span] | None, caller: Hashable, progress: Progress | None
    ) -> list[Heard]:
        pieces: list[Heard] = []
        under_way: deque[asyncio.Task[list[Heard]]] = deque()

        async def next_span() -> Span | None:
            if head:
                return head.popleft()
            return await asyncio.to_thread(lambda: next(rest, None)) if rest else None

        async def collect(leave: int) -> None:
            while under_way and (len(under_way) > leave or under_way[0].done()):
                heard = await under_way.popleft()
                pieces.extend(heard)
                if progress:
                    progress(heard)

        try:
            while span := await next_span():
                under_way.append(asyncio.create_task(self._client.infer(span, Turn(caller))))
                await collect(leave=self._sizing.spans_ahead - 1)
            await collect(leave=0)
        finally:
            for task in under_way:
                task.cancel()
        return pieces


def _head(spans: Iterator[Span]) -> tuple[deque[Span], int]:
    """All of a short recording, or enough of a long one to tell, and its length."""
    head: deque[Span] = deque()
    length = 0
    while length <= _SHORT and (span := next(spans, None)):
        head.append(span)
        length += span.length
    return head, length
