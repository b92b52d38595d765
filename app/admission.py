"""The limits on what one ingress replica takes on."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from app.refusal import Refusal
from earful.options import ServeOptions

_UPLOADS_HELD = 4
"""The room for uploads on disk, in uploads of the largest size."""
_LEAST_ROOM = 1 << 30


class Admission:
    def __init__(self, options: ServeOptions) -> None:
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
        if self.draining:
            raise Refusal("unavailable", "The server is shutting down.")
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

    async def drain(self) -> None:
        """Take on no more, and return once the rest are answered."""
        self.draining = True
        while self.requests:
            await asyncio.sleep(0.05)
