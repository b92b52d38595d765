"""One call's sources on their way to the device: decoded in parallel, ahead of it but never far."""

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Generic

import numpy as np

from earful.audio.sources import Source, Upload, array_and_rate
from earful.engine.prepare import Prepared
from earful.engine.tasks import Turn
from earful.engine.worker import Worker
from earful.errors import AudioError
from earful.machine import usable_cores
from earful.models.interface import Model, Result
from earful.models.listening import Heard, Span
from earful.options import CallOptions

_SOURCES_AHEAD = 20_000
_MAX_DECODERS = 16


@dataclass
class _Entry:
    id: str
    spans: list[Future[list[Heard]]] = field(default_factory=list)
    warnings: Sequence[str] = ()
    error: AudioError | None = None
    decoding: Future[None] | None = None

    def done(self) -> bool:
        return (self.decoding is None or self.decoding.done()) and all(span.done() for span in self.spans)


class _Allowance:
    """Holds a caller back while too much of its audio is queued."""

    def __init__(self, samples: int) -> None:
        self._left = samples
        self._changed = threading.Condition()
        self._revoked = False

    def take(self, samples: int) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._left > 0 or self._revoked)
            if self._revoked:
                raise CancelledError
            self._left -= samples

    def give_back(self, samples: int) -> None:
        with self._changed:
            self._left += samples
            self._changed.notify_all()

    def revoke(self) -> None:
        with self._changed:
            self._revoked = True
            self._changed.notify_all()


class Feed(Generic[Result]):
    def __init__(self, model: Model[Result], worker: Worker, options: CallOptions) -> None:
        self._model: Model[Result] = model
        self._worker, self._options = worker, options
        self._entries: deque[_Entry] = deque()
        self._allowance = _Allowance(2 * worker.capacity)

    def run(self, sources: Iterable[Source]) -> Iterator[Result]:
        """Yield each source's result, in order."""
        threads = min(usable_cores(), _MAX_DECODERS)
        decoders, free_decoders = ThreadPoolExecutor(threads, "earful-decode"), threading.Semaphore(2 * threads)
        try:
            for number, source in enumerate(sources):
                entry = _Entry(_name_of(source) or str(number))
                self._entries.append(entry)
                if not isinstance(sources, Sequence):
                    source = _own_copy(source)
                if isinstance(source, np.ndarray):  # Handing it to a thread would cost more than checking it.
                    self._queue(entry, source)
                else:
                    free_decoders.acquire()
                    entry.decoding = decoders.submit(self._queue, entry, source)
                    entry.decoding.add_done_callback(lambda _: free_decoders.release())
                while self._entries and (self._entries[0].done() or len(self._entries) > _SOURCES_AHEAD):
                    yield self._next_result()
            while self._entries:
                yield self._next_result()
        finally:
            self._abandon(decoders)

    def _queue(self, entry: _Entry, source: Source) -> None:
        prepared = Prepared(source, self._model, self._options)
        entry.warnings = prepared.warnings
        try:
            for span in prepared:
                entry.spans.append(self._submit(span))
        except AudioError as error:
            entry.error = error
            for future in entry.spans:
                future.cancel()

    def _submit(self, span: Span) -> Future[list[Heard]]:
        samples, allowance = span.length, self._allowance
        allowance.take(samples)
        future = self._worker.submit(span, Turn(id(self)))
        # The device thread keeps its last futures; through `self` they would keep a dropped engine alive.
        future.add_done_callback(lambda _: allowance.give_back(samples))
        return future

    def _next_result(self) -> Result:
        entry = self._entries[0]
        if entry.decoding:
            entry.decoding.result()
        if entry.error:
            result = self._model.failed(entry.id, entry.error)
        else:
            pieces = [heard for span in entry.spans for heard in span.result()]
            result = self._model.assemble(entry.id, pieces, entry.warnings, self._options)
        self._entries.popleft()
        return result

    def _abandon(self, decoders: ThreadPoolExecutor) -> None:
        """Free the device and the decoders of whatever the caller no longer waits for."""
        self._allowance.revoke()
        decoders.shutdown(cancel_futures=True)
        for entry in self._entries:
            for future in entry.spans:
                future.cancel()


def _name_of(source: Source) -> str | None:
    if isinstance(source, Upload):
        return source.name
    return os.fsdecode(source) if isinstance(source, str | os.PathLike) else None


def _own_copy(source: Source) -> Source:
    """A generator may fill the same buffer again while this one is still queued."""
    if pair := array_and_rate(source):
        return pair[0].copy(), pair[1]
    if isinstance(source, np.ndarray):
        return source.copy()
    return bytes(source) if isinstance(source, bytearray | memoryview) else source
