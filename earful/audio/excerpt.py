"""A stretch of a larger file, or a file in an object store, as a file of its own."""

import io
import os
from collections.abc import Callable
from typing import Any, BinaryIO

ReadAt = Callable[[int, int], bytes]
"""Given a count of bytes and an offset, as `os.pread` and pyarrow's `read_at` are. Any thread may call it."""


def open_excerpt(read_at: ReadAt, start: int, size: int, buffer: int = 1 << 18) -> BinaryIO:
    return io.BufferedReader(_Excerpt(read_at, start, size), buffer)


class _Excerpt(io.RawIOBase):
    def __init__(self, read_at: ReadAt, start: int, size: int) -> None:
        self._read_at, self._start, self._size, self._position = read_at, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self._size - self._position)
        data = self._read_at(count, self._start + self._position) if count > 0 else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
