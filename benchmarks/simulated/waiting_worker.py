"""In place of `earful.engine.worker`: the real scheduler, and a sleep for each batch."""

import os
import threading
import time
from concurrent.futures import Future

import numpy as np

from earful.audio.cut import Piece
from earful.audio.samples import RATE
from earful.engine.scheduler import BatchObserver, Scheduler
from earful.engine.tasks import IN_ORDER, Job, Turn
from earful.models.listening import Heard, Listener, Run, Span, together
from earful.models.speech import SpeechModel
from earful.options import EngineOptions

_FRAMES_PER_TOKEN = 3
"""About as in speech, so that spelling and writing cost what they really do."""


class Worker:
    def __init__(self, model: SpeechModel, options: EngineOptions, observer: BatchObserver | None = None) -> None:
        self._speed = float(os.environ["EARFUL_SIMULATED_SPEED"])
        seconds = options.batch_seconds or min(max(self._speed / 20, 40), 1350)
        self._scheduler = Scheduler(int(seconds * RATE), int, observer, partial_share=0.5)
        frames = np.arange(0, model.piece_lengths.whole // model.speller.frame_samples, _FRAMES_PER_TOKEN)
        ids = np.random.default_rng(0).choice(np.flatnonzero(model.speller.is_heard), len(frames))
        self._tokens = np.stack([ids, frames, np.ones_like(ids), np.ones_like(ids)], 1).astype(np.float32)
        self._token_samples = model.speller.frame_samples * _FRAMES_PER_TOKEN
        threading.Thread(target=self._run, daemon=True).start()

    def submit(self, span: Span, turn: Turn = IN_ORDER) -> Future[list[Heard]]:
        job = Job(turn)
        self._scheduler.start(job, together(list(map(self._listen, span.pieces))))
        return job.future

    def _listen(self, piece: Piece) -> Listener[Heard]:
        yield Run(piece.samples, None)
        length = len(piece.samples)
        return Heard(piece.start, length, piece.channel, self._tokens[: length // self._token_samples], [])

    def _run(self) -> None:
        while True:
            self._scheduler.wait()
            batch = self._scheduler.take(self._scheduler.budget)
            time.sleep(sum(map(self._scheduler.cost, batch)) / RATE / self._speed)
            for task in batch:
                task.resume()
