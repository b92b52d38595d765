"""The model actor that Ray Serve and Ray Data both wrap. It runs `infer` and nothing else."""

import logging
import os
from collections.abc import Hashable
from concurrent.futures import Future

import pyarrow as pa

from earful.engine import columns
from earful.engine.listen import Heard
from earful.engine.prepare import Span
from earful.engine.scheduler import BatchObserver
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

    def submit(self, span: Span, caller: Hashable = None) -> Future[list[Heard]]:
        future = self._worker.submit(span, caller)
        future.add_done_callback(_end_on_device_fault)
        return future

    def __call__(self, batch: pa.Table) -> pa.Table:
        """Ray Data's entry: replace each row's audio by its tokens."""
        futures = [self.submit(span) for span in columns.read_spans(batch)]
        return columns.with_heard(batch, [future.result() for future in futures])


def _end_on_device_fault(future: Future[list[Heard]]) -> None:
    """A CUDA context does not recover. Ray starts a new process in place of one that dies."""
    if not future.cancelled() and isinstance(error := future.exception(), DeviceError):
        log.error("Ending the model actor.", exc_info=error)
        os._exit(1)
