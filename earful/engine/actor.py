"""The model actor that Ray Serve and Ray Data both wrap. It runs `infer` and nothing else."""

import logging
import os
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager

import pyarrow as pa

from earful.engine import columns
from earful.engine.scheduler import BatchObserver
from earful.engine.tasks import IN_ORDER, Turn
from earful.engine.workers import Workers
from earful.errors import DeviceError
from earful.machine import usable_cores
from earful.models.catalog import Choice
from earful.models.listening import Heard, Span
from earful.options import EngineOptions

log = logging.getLogger(__name__)


class ModelActor:
    def __init__(
        self, options: EngineOptions, choices: Sequence[Choice], observer: BatchObserver | None = None
    ) -> None:
        """It loads the models of `choices` now. Ray Data's rows are for the first."""
        # Ray limits OpenMP to an actor's reserved cores, and this one reserves none.
        self._workers = Workers(options.model_copy(update={"threads": options.threads or usable_cores()}), observer)
        self._options, self._first = options, choices[0]
        for choice in choices:
            self._workers.get(choice)
        self._idleness = _Idleness()

    def submit(self, choice: Choice, span: Span, turn: Turn = IN_ORDER) -> Future[list[Heard]]:
        future = self._workers.get(choice).submit(span, turn)
        future.add_done_callback(_end_on_device_fault)
        return future

    def __call__(self, batch: pa.Table) -> pa.Table:
        """Ray Data's entry: replace each row's audio by what is heard in it, and add how long the model waited."""
        with self._idleness.working() as idle:
            rows = [
                [self.submit(self._first, span) for span in row] for row in columns.read_spans(batch, self._options)
            ]
            heard = [[piece for future in row for piece in future.result()] for row in rows]
        return columns.with_heard(batch, heard).append_column("idle", [[idle / len(batch)] * len(batch)])


class _Idleness:
    """The time between calls in which none was under way."""

    def __init__(self) -> None:
        self._lock, self._calls = threading.Lock(), 0
        self._since: float | None = None

    @contextmanager
    def working(self) -> Iterator[float]:
        with self._lock:
            idle = time.monotonic() - self._since if self._since and not self._calls else 0.0
            self._calls += 1
        try:
            yield idle
        finally:
            with self._lock:
                self._calls, self._since = self._calls - 1, time.monotonic()


def _end_on_device_fault(future: Future[list[Heard]]) -> None:
    """A CUDA context does not recover. Ray starts a new process in place of one that dies."""
    if not future.cancelled() and isinstance(error := future.exception(), DeviceError):
        log.error("Ending the model actor.", exc_info=error)
        os._exit(1)
