"""In place of `earful.engine.worker`: the real scheduler, and a sleep for each batch."""

import os
import threading
import time
from collections.abc import Generator
from concurrent.futures import Future

import numpy as np

from earful.audio.cut import Piece
from earful.audio.samples import RATE
from earful.engine.listen import Heard, Need, Transcribe
from earful.engine.prepare import Span
from earful.engine.scheduler import IN_ORDER, BatchObserver, Job, Scheduler, Task, Turn
from earful.models.interface import Model
from earful.options import EngineOptions

_FRAMES_PER_TOKEN = 3
"""About as in speech, so that spelling and writing cost what they really do."""


class Worker:
    def __init__(self, model: Model, options: EngineOptions, observer: BatchObserver | None = None) -> None:
        self._speed = float(os.environ["EARFUL_SIMULATED_SPEED"])
        seconds = options.batch_seconds or min(max(self._speed / 20, 40), 1350)
        self._scheduler = Scheduler(int(seconds * RATE), int, observer, partial_share=0.5)
        frames = np.arange(0, model.piece_lengths.whole // model.frame_samples, _FRAMES_PER_TOKEN)
        ids = np.random.default_rng(0).choice(np.flatnonzero(model.is_heard), len(frames))
        self._tokens = np.stack([ids, frames, np.ones_like(ids), np.ones_like(ids)], 1).astype(np.float32)
        self._token_samples = model.frame_samples * _FRAMES_PER_TOKEN
        threading.Thread(target=self._run, daemon=True).start()

    def submit(self, span: Span, turn: Turn = IN_ORDER) -> Future[list[Heard]]:
        job = Job(len(span.pieces), 0, turn)
        tasks = [Task(job, number, self._listen(piece)) for number, piece in enumerate(span.pieces)]
        self._scheduler.add([task for task in tasks if task.resume()])
        return job.future

    def _listen(self, piece: Piece) -> Generator[Need, None, Heard]:
        yield Transcribe(piece.samples)
        length = len(piece.samples)
        return Heard(piece.start, length, piece.channel, self._tokens[: length // self._token_samples], [])

    def _run(self) -> None:
        while True:
            batch = self._scheduler.take(wait=True)
            time.sleep(sum(map(self._scheduler.cost, batch)) / RATE / self._speed)
            for task in batch:
                task.resume()
