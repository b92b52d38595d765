"""One file from its bytes to its result, in an ingress replica whose memory is bounded.

A short recording is decoded in one go. A long one keeps a decoder open and a few spans under way, so
only some run at once; the others wait without holding any audio, and hold up no short one.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

from app.model_client import ModelClient
from app.sizing import Sizing
from earful.audio.samples import RATE
from earful.audio.sources import Upload
from earful.engine.prepare import Prepared
from earful.engine.tasks import Turn
from earful.models.catalog import Choice
from earful.models.listening import Heard, Span
from earful.options import CallOptions

_SHORT = 240 * RATE
_SHORT_SAMPLES_HELD = 3600 * RATE
_STARTING_AT_ONCE = 4

Progress = Callable[[list[Heard]], None]


class Recordings:
    def __init__(self, client: ModelClient, sizing: Sizing) -> None:
        self._client, self._sizing = client, sizing
        self._starting = asyncio.Semaphore(_STARTING_AT_ONCE)
        self._long = asyncio.Semaphore(sizing.long_recordings)
        self._held, self._released = 0, asyncio.Event()

    async def result(
        self, choice: Choice, upload: Upload, options: CallOptions, caller: Hashable, progress: Progress | None = None
    ) -> Any:
        """`progress` is given each span's pieces in order. Raises `AudioError` and `Refusal`."""
        model = choice.open()
        prepare = partial(Prepared, upload, model, options, self._sizing.span_seconds * RATE)
        prepared = prepare()
        async with self._starting:
            while self._held > _SHORT_SAMPLES_HELD:
                self._released.clear()
                await self._released.wait()
            head, length = await asyncio.to_thread(_head, iter(prepared))
        if length <= _SHORT:
            self._held += length
            try:
                pieces = await self._hear(choice, head, None, caller, progress)
            finally:
                self._held -= length
                self._released.set()
            return model.assemble(upload.name, pieces, prepared.warnings, options)
        if self._long.locked():
            prepared, head = prepare(), deque()
        async with self._long:
            pieces = await self._hear(choice, head, iter(prepared), caller, progress)
        return await asyncio.to_thread(model.assemble, upload.name, pieces, prepared.warnings, options)

    async def _hear(
        self,
        choice: Choice,
        head: deque[Span],
        rest: Iterator[Span] | None,
        caller: Hashable,
        progress: Progress | None,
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
                under_way.append(asyncio.create_task(self._client.infer(choice, span, Turn(caller))))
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
