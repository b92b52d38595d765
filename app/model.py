"""The model replica."""

import asyncio
import time

from prometheus_client import Metric

from app.metrics import ModelMetrics
from app.offer import first_choices
from earful.engine.actor import ModelActor
from earful.engine.tasks import Turn
from earful.errors import DeviceError
from earful.models.catalog import Choice
from earful.models.listening import Heard, Span
from earful.options import ServeOptions

_HUNG_SECONDS = 120
"""A batch takes seconds at most."""


class Model(ModelActor):
    def __init__(self, options: ServeOptions) -> None:
        self._metrics = ModelMetrics()
        self._calls, self._last_progress = 0, time.monotonic()
        super().__init__(options, first_choices(options), self._observe)

    async def infer(self, choice: Choice, spans: list[tuple[Span, Turn]]) -> list[list[Heard]]:
        """Cancelling the call takes the spans out of the queue."""
        if not self._workers.has(choice):
            await asyncio.to_thread(self._workers.get, choice)
        if not self._calls:
            self._last_progress = time.monotonic()
        self._calls += 1
        try:
            return await asyncio.gather(*(asyncio.wrap_future(self.submit(choice, *span)) for span in spans))
        finally:
            self._calls -= 1

    async def check_health(self) -> None:
        """Serve replaces a replica for which this raises."""
        if self._calls and time.monotonic() - self._last_progress > _HUNG_SECONDS:
            raise DeviceError(f"The device has started no batch for {_HUNG_SECONDS} s.")

    async def metrics(self) -> list[Metric]:
        return self._metrics.snapshot()

    def _observe(self, fill: float, waits: list[float]) -> None:
        self._last_progress = time.monotonic()
        self._metrics.batch_fill.observe(fill)
        for wait in waits:
            self._metrics.queue_seconds.observe(wait)
