"""A span on its way through the device, and the listeners that it has under way."""

import itertools
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

from earful.models.listening import Detect, Heard, Listener, Run, Together


class Urgency(IntEnum):
    FINAL = 0
    """Of a live stream."""
    REQUEST = 1
    PARTIAL = 2


class Turn(NamedTuple):
    """Whose work it is. Callers of one urgency share the device evenly, and each one's spans run in order."""

    caller: Hashable = None
    urgency: Urgency = Urgency.REQUEST


IN_ORDER = Turn()


class Job:
    """Cancelling its future drops what it still has queued."""

    def __init__(self, turn: Turn = IN_ORDER) -> None:
        self.future: Future[list[Heard]] = Future()
        self.caller, self.urgency = turn
        self.waiting_since: float | None = time.monotonic()

    def start(self, listener: Listener[list[Heard]]) -> "list[Task]":
        return Task(self, listener, self._succeed).resume()

    def fail(self, error: Exception) -> None:
        with suppress(InvalidStateError):
            self.future.set_exception(error)

    def _succeed(self, heard: list[Heard]) -> "list[Task]":
        with suppress(InvalidStateError):
            self.future.set_result(heard)
        return []


class Task:
    """A listener, and what it needs from the device next."""

    need: Run | Detect

    def __init__(self, job: Job, listener: Listener[Any], on_end: "Callable[[Any], list[Task]]") -> None:
        self.job, self._listener, self._on_end = job, listener, on_end

    def resume(self, answer: object = None) -> "list[Task]":
        """Give it the answer to its need, and return the tasks that have a need because of it."""
        try:
            need = self._listener.send(answer)
        except StopIteration as done:
            return self._on_end(done.value)
        if isinstance(need, Together):
            return self._split(need)
        self.need = need
        return [self]

    def _split(self, need: Together) -> "list[Task]":
        results: list[Any] = [None] * len(need.listeners)
        ended = itertools.count(1)  # Atomic, and parts may end on different threads.

        def record(number: int, result: object) -> list[Task]:
            results[number] = result
            return self.resume(results) if next(ended) == len(results) else []

        parts = [Task(self.job, listener, partial(record, number)) for number, listener in enumerate(need.listeners)]
        return [waiting for part in parts for waiting in part.resume()]
