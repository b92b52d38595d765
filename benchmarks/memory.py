"""The most memory that a process and its descendants hold at once."""

import threading
from contextlib import suppress

import psutil

_SAMPLE_SECONDS = 1.0
"""Reading a large process's page tables takes milliseconds."""


def memory_of(process: psutil.Process) -> int:
    """In bytes, with shared pages counted once."""
    total = 0
    with suppress(psutil.Error):
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):
                total += each.memory_full_info().pss
    return total


class Peak:
    """A context that samples it."""

    def __init__(self, pid: int) -> None:
        self.bytes, self._process, self._ended = 0, psutil.Process(pid), threading.Event()
        self._sampler = threading.Thread(target=self._sample)

    def __enter__(self) -> "Peak":
        self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._sampler.join()

    def _sample(self) -> None:
        while not self._ended.is_set():
            self._ended.wait(_SAMPLE_SECONDS)
            self.bytes = max(self.bytes, memory_of(self._process))
