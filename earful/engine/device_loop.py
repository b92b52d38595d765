"""What a thread that owns the device does."""

from collections.abc import Callable, Iterable
from typing import cast

import torch

from earful.engine.runner import Runner
from earful.engine.scheduler import Scheduler
from earful.engine.tasks import Task, Urgency
from earful.errors import DeviceError
from earful.models.listening import Run
from earful.models.speech_detector import SpeechDetector


@torch.inference_mode()
def run_batches(runner: Runner, scheduler: Scheduler, detector: SpeechDetector, on_idle: Callable[[], None]) -> None:
    """Run until the scheduler is closed or the device fails."""
    batch: list[Task] = []
    try:
        torch.get_device_module(runner.device).set_device(runner.device)
        while runner.running or runner.is_paused or not scheduler.refusal:
            if batch := scheduler.take_detections():
                _answer(scheduler, zip(batch, detector([task.need.samples for task in batch]), strict=True))
            # Two batches keep the device busy; a third that is not full would only be smaller for it.
            batch = scheduler.take(runner.room if runner.running < 2 or scheduler.has_full_batch else 0)
            if batch or runner.is_paused:
                _launch(runner, scheduler, batch)
            elif runner.running:
                _answer(scheduler, runner.finish())
            elif scheduler.is_empty:
                on_idle()
                scheduler.wait()
    except Exception as cause:
        error = DeviceError(f"The device failed: {cause}")
        error.__cause__ = cause
        scheduler.close(error)


def _launch(runner: Runner, scheduler: Scheduler, batch: list[Task]) -> None:
    """A batch that does not fit in memory goes back, and batches are half its size from then on."""
    try:
        may_wait = bool(batch) and scheduler.has_full_batch and all(it.job.urgency is Urgency.REQUEST for it in batch)
        runner.launch([cast(Run, task.need) for task in batch], batch, may_wait)
    except torch.OutOfMemoryError:
        if len(batch) <= 1:
            raise
        scheduler.budget = min(scheduler.budget, sum(map(scheduler.cost, batch)) // 2)
        scheduler.add(batch, first=True)


def _answer(scheduler: Scheduler, answers: Iterable[tuple[Task, object]]) -> None:
    scheduler.add([waiting for task, answer in answers for waiting in task.resume(answer)], first=True)
