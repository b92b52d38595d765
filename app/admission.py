"""The limits on what one ingress replica takes on."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from app.refusal import Refusal
from earful.options import ServeOptions

_UPLOADS_HELD = 4
"""The room for uploads on disk, in uploads of the largest size."""
_LEAST_ROOM = 1 << 30
_MOST_UNREAD, _UNREAD_ROOM = 64 << 20, 512 << 20


class Admission:
    def __init__(self, options: ServeOptions, max_streams: int) -> None:
        self._max_streams = max_streams
        self.streams: set[Callable[[], None]] = set()
        """How to end each."""
        self._unread = 0
        self._max_requests, self._max_upload_mb = options.max_requests, options.max_upload_mb
        self._room = max(_UPLOADS_HELD * options.max_upload_mb * 2**20, _LEAST_ROOM)
        self._uploads: dict[object, int] = {}
        self._held = 0
        self.draining = False

    @property
    def requests(self) -> int:
        return len(self._uploads)

    @contextmanager
    def admit(self) -> Iterator[object]:
        """Gives the request's ticket."""
        self._check_open()
        if self.requests >= self._max_requests:
            raise Refusal("overloaded", "The server has as many requests as it can queue. Try again shortly.")
        ticket = object()
        self._uploads[ticket] = 0
        try:
            yield ticket
        finally:
            self._held -= self._uploads.pop(ticket)

    def check_upload(self, ticket: object, more: int) -> None:
        if self._uploads[ticket] + more > self._max_upload_mb * 2**20:
            raise Refusal("upload_too_large", f"The upload is over the limit of {self._max_upload_mb:g} MB.", "file")
        # A small upload always gets in: there can be only so many of them.
        if self._held + more > self._room and self._uploads[ticket] + more > 4 << 20:
            raise Refusal("overloaded", "The server holds as many uploads as it has room for. Try again shortly.")

    def count_upload(self, ticket: object, more: int) -> None:
        self.check_upload(ticket, more)
        self._uploads[ticket] += more
        self._held += more

    @contextmanager
    def admit_stream(self, end: Callable[[], None]) -> Iterator[None]:
        """Streams have their own limit, so they take no request's place."""
        self._check_open()
        if len(self.streams) >= self._max_streams:
            raise Refusal("overloaded", "The server has as many live streams as it can hold.")
        self.streams.add(end)
        try:
            yield
        finally:
            self.streams.remove(end)

    def count_unread(self, change: int, of_stream: int) -> None:
        """The bytes that streams have sent without waiting for replies. `of_stream` includes the change."""
        if change > 0 and (of_stream > _MOST_UNREAD or (self._unread > _UNREAD_ROOM and of_stream > 1 << 20)):
            raise Refusal("upload_too_large", "Too much audio is waiting. Read each frame's reply before the next.")
        self._unread += change

    async def drain(self) -> None:
        """Take on no more, end the streams, and return once all is answered."""
        self.draining = True
        for end in self.streams:
            end()
        while self.requests or self.streams:
            await asyncio.sleep(0.05)

    def _check_open(self) -> None:
        if self.draining:
            raise Refusal("unavailable", "The server is shutting down.")
