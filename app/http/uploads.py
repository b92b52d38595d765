"""Reading a multipart form as it arrives, its files into one temporary file."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from tempfile import SpooledTemporaryFile

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import ClientDisconnect, Request

from app.refusal import Refusal
from earful.audio.excerpt import open_excerpt
from earful.audio.sources import Upload

MAX_FILES = 1000
_MAX_TEXT = 1 << 20
"""Of all headers and fields together."""
_IN_MEMORY = 1 << 20
_PATIENCE_SECONDS = 30
_SLOWEST_BYTES_A_SECOND = 1000
_DISCARD_SECONDS = 2


@dataclass
class _Part:
    start: int
    headers: list[bytearray] = field(default_factory=list)
    """Names and values in turn."""
    name: str = ""
    filename: str | None = None
    text: bytearray = field(default_factory=bytearray)


class Form:
    def __init__(self) -> None:
        self.fields: dict[str, list[str]] = {}
        self.files: list[tuple[str, Upload]] = []
        """Each with its field's name."""
        self._spool = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._reading = threading.Lock()
        self._part, self._text_size, self._ended = _Part(0), 0, False

    async def read(self, request: Request, count: Callable[[int], None]) -> None:
        """`count` is told each chunk's size, and may refuse it."""
        kind, parameters = parse_options_header(request.headers.get("content-type"))
        if kind.lower() != b"multipart/form-data" or b"boundary" not in parameters:
            raise Refusal("invalid_request", "Send the audio as the field 'file' of a multipart form.", "file")
        try:
            parser = MultipartParser(
                parameters[b"boundary"],
                {
                    "on_header_begin": lambda: self._part.headers.extend([bytearray(), bytearray()]),
                    "on_header_field": lambda *data: self._add_text(self._part.headers[-2], *data),
                    "on_header_value": lambda *data: self._add_text(self._part.headers[-1], *data),
                    "on_headers_finished": self._name_part,
                    "on_part_data": self._add_data,
                    "on_part_end": self._end_part,
                    "on_end": self._end,
                },
            )
            # Serve reads a request whether or not anyone takes it. Writing here, not in a thread, holds it back.
            async for chunk in _chunks(request):
                count(len(chunk))
                parser.write(chunk)
        except FormParserError as error:
            raise Refusal("invalid_request", f"The multipart form is malformed: {error}") from None
        except OSError as error:
            raise Refusal("overloaded", f"The server cannot store the upload now: {error.strerror}.") from None
        if not self._ended:
            raise Refusal("invalid_request", "The multipart form is cut short.")

    def close(self) -> None:
        with self._reading, suppress(OSError):
            self._spool.close()

    def _add_text(self, text: bytearray, data: bytes, start: int, end: int) -> None:
        self._text_size += end - start
        if self._text_size > _MAX_TEXT:
            message = f"The form has over {_MAX_TEXT >> 20} MB of text. Audio needs a file name, as curl's @ gives it."
            raise Refusal("upload_too_large", message, self._part.name or None)
        text += data[start:end]

    def _name_part(self) -> None:
        part = self._part
        headers = {
            bytes(name).lower(): value for name, value in zip(part.headers[::2], part.headers[1::2], strict=True)
        }
        _, names = parse_options_header(bytes(headers.get(b"content-disposition", b"")))
        if b"name" not in names:
            raise Refusal("invalid_request", "A part of the multipart form has no name.")
        part.name = names[b"name"].decode(errors="replace")
        if b"filename" in names:
            part.filename = names[b"filename"].decode(errors="replace")
            if len(self.files) == MAX_FILES:
                raise Refusal("upload_too_large", f"A request may hold {MAX_FILES} files.", part.name)

    def _add_data(self, data: bytes, start: int, end: int) -> None:
        if self._part.filename is None:
            self._add_text(self._part.text, data, start, end)
        else:
            self._spool.write(memoryview(data)[start:end])

    def _end_part(self) -> None:
        part, self._part = self._part, _Part(self._spool.tell())
        if part.filename is None:
            self.fields.setdefault(part.name, []).append(part.text.decode(errors="replace"))
        else:
            opener = partial(open_excerpt, self._read_at, part.start, self._part.start - part.start)
            self.files.append((part.name, Upload(part.filename, opener)))

    def _end(self) -> None:
        self._spool.flush()
        self._ended = True

    def _read_at(self, count: int, offset: int) -> bytes:
        with self._reading:
            if self._spool.closed:  # The client has left, and a decoder's thread has yet to notice.
                return b""
            self._spool.seek(offset)
            return self._spool.read(count)


async def _chunks(request: Request) -> AsyncIterator[bytes]:
    """A client that stalls or trickles does not keep its place."""
    stream, earned = request.stream(), time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            async with asyncio.timeout(min(_PATIENCE_SECONDS, earned - time.monotonic())):
                chunk = await anext(stream, None)
        except (TimeoutError, ClientDisconnect):
            raise Refusal("upload_stalled", "The upload stalled.") from None
        if chunk is None:
            return
        earned += len(chunk) / _SLOWEST_BYTES_A_SECOND
        yield chunk


async def discard_rest(request: Request) -> None:
    """Many clients send all of a request before they read, and see a reset in place of an earlier answer."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_DISCARD_SECONDS):
            while not request._stream_consumed and (await request.receive()).get("more_body"):
                pass
