"""Keeping a second job out of an output. A job that is killed leaves nothing to clear away by hand."""

import fcntl
import json
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from earful.errors import EarfulError, SetupError
from earful.stores import Stores, is_uri

log = logging.getLogger(__name__)

LOCK = "_lock"
_BEAT_SECONDS = 2.0
_MISSED_BEATS = 6


@contextmanager
def locked(folder: str, stores: Stores) -> Iterator[Callable[[], None]]:
    """Gives a check, to call before each write, that the output is still this job's."""
    if is_uri(folder):
        with _Lease(folder, stores).held() as check:
            yield check
        return
    with open(os.path.join(folder, LOCK), "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _taken(folder) from None
        except OSError:  # Some network file systems have no locks.
            with _Lease(folder, stores).held() as check:
                yield check
            return
        yield lambda: None


def _taken(folder: str) -> SetupError:
    return SetupError(f"Another job is writing to {folder}. Wait for it to end, or give another output.")


class _Lease:
    """An object store has no locks, so the holder keeps rewriting a file, and one that stops changing is free."""

    def __init__(self, folder: str, stores: Stores) -> None:
        self._folder, self._job = folder, uuid.uuid4().hex
        self._system, self._path = stores.locate(f"{folder}/{LOCK}")
        self._ended = threading.Event()

    @contextmanager
    def held(self) -> Iterator[Callable[[], None]]:
        if found := self._read():
            log.info("%s is locked. Watching whether its job still runs.", self._folder)
            for _ in range(_MISSED_BEATS):
                time.sleep(_BEAT_SECONDS)
                if self._read() not in (found, {}):
                    raise _taken(self._folder)
        self._write()
        time.sleep(_BEAT_SECONDS / 2)  # Of two jobs that start together, the later writer goes on.
        if not self._is_ours():
            raise _taken(self._folder)
        beating = threading.Thread(target=self._beat, daemon=True)
        beating.start()
        try:
            yield self._check
        finally:
            self._ended.set()
            beating.join()
            with suppress(OSError):
                if self._is_ours():
                    self._system.delete_file(self._path)

    def _check(self) -> None:
        if not self._is_ours():
            raise EarfulError(f"Another job has taken over {self._folder}, so this one stops.")

    def _beat(self) -> None:
        while not self._ended.wait(_BEAT_SECONDS):
            with suppress(OSError):
                if self._is_ours():
                    self._write()

    def _is_ours(self) -> bool:
        return self._read().get("job") == self._job

    def _read(self) -> dict[str, Any]:
        try:
            with self._system.open_input_stream(self._path) as file:
                return dict(json.loads(file.read()))
        except (FileNotFoundError, ValueError):
            return {}

    def _write(self) -> None:
        with self._system.open_output_stream(self._path) as file:
            file.write(json.dumps({"job": self._job, "host": socket.gethostname(), "time": time.time()}).encode())
