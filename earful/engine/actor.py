"""The model actor that Ray Serve and Ray Data both wrap. It runs `infer` and nothing else."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

import pyarrow as pa

from earful.engine import columns
from earful.engine.listen import Heard
from earful.engine.prepare import Span
from earful.engine.scheduler import IN_ORDER, BatchObserver, Turn
from earful.errors import DeviceError
from earful.machine import usable_cores
from earful.models.catalog import open_model
from earful.options import EngineOptions

log = logging.getLogger(__name__)


class ModelActor:
    def __init__(self, options: EngineOptions, observer: BatchObserver | None = None) -> None:
        from earful.engine.worker import Worker  # Only the actor's own process needs torch.

        # Ray limits OpenMP to an actor's reserved cores, and this one reserves none.
        options = options.model_copy(update={"threads": options.threads or usable_cores()})
        self._worker = Worker(open_model(options.model), options, observer)
        self._idleness = _Idleness()

    def submit(self, span: Span, turn: Turn = IN_ORDER) -> Future[list[Heard]]:
        future = self._worker.submit(span, turn)
        future.add_done_callback(_end_on_device_fault)
        return future

    def __call__(self, batch: pa.Table) -> pa.Table:
        """Ray Data's entry: replace each row's audio by its tokens, and add how long the model waited for it."""
        with self._idleness.working() as idle:
            futures = [self.submit(span) for span in columns.read_spans(batch)]
            heard = [future.result() for future in futures]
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
