"""The threads that own the device: one for a GPU, and a few that share a processor's cores."""

import threading
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from earful.audio.samples import RATE
from earful.engine.cores import CoreShare, core_share
from earful.engine.device_loop import run_batches
from earful.engine.hardware import choose_backend
from earful.engine.runner import Runner
from earful.engine.scheduler import BatchObserver, Scheduler
from earful.engine.startup import start_cpu, start_gpu
from earful.engine.tasks import IN_ORDER, Job, Turn, Urgency
from earful.errors import EarfulError, SetupError
from earful.kernels.backend import Backend
from earful.machine import keep_freed_memory, return_freed_memory
from earful.models.interface import Model
from earful.models.listening import Heard, Span
from earful.models.speech_detector import SpeechDetector
from earful.options import EngineOptions

_ONE_GPU_START = threading.Lock()
"""A start waits for the whole device, which is an error while another engine is capturing a graph."""


class Worker:
    """The `infer` step: any thread submits spans, and the device runs them in shared batches."""

    def __init__(self, model: Model[Any], options: EngineOptions, observer: BatchObserver | None = None) -> None:
        self.backend = backend = choose_backend(options, model.has_8_bit_form)
        cores = core_share(options.threads)
        with ThreadPoolExecutor(1, "earful-load") as loader:  # The caller's thread keeps its CUDA and OpenMP state.
            runners, detector = loader.submit(_start, model, backend, options, cores).result()
        self._model = model
        geometry, plan = runners[0].geometry, runners[0].plan
        self.capacity = sum(runner.capacity for runner in runners) * geometry.row_samples
        """The samples that can be under way at once."""
        partial_share = 0.5 if backend.device.type == "cuda" else 0  # Half a batch takes a CPU half a second.
        self._scheduler = scheduler = Scheduler(
            plan.budget, geometry.cost, observer, partial_share, plan.budget * geometry.row_samples
        )
        threads = [
            threading.Thread(
                target=run_batches, args=(runner, scheduler, detector, cores.release), name="earful-device", daemon=True
            )
            for runner in runners
        ]
        for thread in threads:
            thread.start()
        self.close = weakref.finalize(self, _stop, scheduler, threads)

    def submit(self, span: Span, turn: Turn = IN_ORDER) -> Future[list[Heard]]:
        job = Job(turn)
        self._scheduler.start(job, self._model.listen(span, in_haste=turn.urgency is Urgency.PARTIAL))
        return job.future


@torch.inference_mode()
def _start(
    model: Model[Any], backend: Backend, options: EngineOptions, cores: CoreShare
) -> tuple[list[Runner], SpeechDetector]:
    if backend.device.type == "cuda":
        try:
            with _ONE_GPU_START:
                detector = SpeechDetector(backend.device)
                detector([np.zeros(RATE, np.int16)])  # loads its libraries now, and not under the first caller
                return [start_gpu(model, backend, options)], detector
        except torch.OutOfMemoryError:
            raise SetupError(f"The model does not fit in the free memory of {backend.device}.") from None
    keep_freed_memory()
    cores.claim()
    runners = start_cpu(model, backend, options, cores.runners)
    detector = SpeechDetector(backend.device)
    cores.release()
    return_freed_memory()
    backend.kernels = backend.kernels.wrapped(cores.sharing)
    return runners, detector


def _stop(scheduler: Scheduler, threads: list[threading.Thread]) -> None:
    scheduler.close(EarfulError("The engine is closed."))
    if threading.current_thread() not in threads:
        for thread in threads:
            thread.join()  # Python aborts if it exits while a thread is inside PyTorch.
    return_freed_memory()
