"""Which pieces run next. It knows nothing of devices."""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Generator, Hashable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from earful.engine.listen import Heard, Need

_LOOKAHEAD = 32
"""How many pieces that do not fit are passed over in search of some that fill the batch."""

BatchObserver = Callable[[float, list[float]], None]
"""Told the share of the budget that a batch fills, and the seconds that the spans starting in it have waited."""


class Job:
    """A span on its way through the device. Cancelling its future drops the pieces still queued."""

    def __init__(self, pieces: int, script: int, caller: Hashable = None) -> None:
        self.future: Future[list[Heard]] = Future()
        self.script, self.caller = script, caller
        self.waiting_since: float | None = time.monotonic()
        self._heard: dict[int, Heard] = {}
        self._pieces = pieces
        if not pieces:
            self.future.set_result([])

    def record(self, number: int, heard: Heard) -> None:
        self._heard[number] = heard
        if len(self._heard) == self._pieces:
            with suppress(InvalidStateError):
                self.future.set_result([self._heard[number] for number in range(self._pieces)])

    def fail(self, error: Exception) -> None:
        with suppress(InvalidStateError):
            self.future.set_exception(error)


class Task:
    """One piece of a job, and what it needs from the device next."""

    need: Need

    def __init__(self, job: Job, number: int, listener: Generator[Need, Any, Heard]) -> None:
        self.job, self._number, self._listener = job, number, listener

    def resume(self, answer: object = None) -> bool:
        """Give it the answer to its need; returns whether it has another."""
        try:
            self.need = self._listener.send(answer)
        except StopIteration as done:
            self.job.record(self._number, done.value)
            return False
        return True


_Entry = tuple[Task, int]
"""A task and its cost."""


class _Rota:
    """Callers take turns, a piece each, so that a short recording never waits for the whole of a long one."""

    def __init__(self) -> None:
        self._lines: OrderedDict[Hashable, deque[_Entry]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._lines)

    def append(self, entry: _Entry) -> None:
        self._lines.setdefault(entry[0].job.caller, deque()).append(entry)

    def put_first(self, entry: _Entry) -> None:
        self._lines.setdefault(entry[0].job.caller, deque()).appendleft(entry)
        self._lines.move_to_end(entry[0].job.caller, last=False)

    def pop(self) -> _Entry:
        caller, line = self._lines.popitem(last=False)
        if len(line) > 1:
            self._lines[caller] = line
        return line.popleft()


class Scheduler:
    """Fair shares among callers, in batches that cost at most `budget`."""

    def __init__(self, budget: int, cost: Callable[[int], int], observer: BatchObserver | None = None) -> None:
        self.budget = budget
        self._cost, self._observer = cost, observer
        self._queue = _Rota()
        self._queued_cost = 0
        self._changed = threading.Condition()
        self.refusal: Exception | None = None
        """Set once the scheduler is closed: what all work then fails with."""

    def cost(self, task: Task) -> int:
        return self._cost(len(task.need.samples))

    def add(self, tasks: list[Task], first: bool = False) -> None:
        """Queue tasks that need a transcription; `first` for those that have had their turn before."""
        entries = [(task, self.cost(task)) for task in tasks]
        with self._changed:
            for entry in reversed(entries) if first else entries:
                (self._queue.put_first if first else self._queue.append)(entry)
            self._queued_cost += sum(cost for _, cost in entries)
            self._changed.notify_all()
        if self.refusal:
            self.close(self.refusal)

    @property
    def has_full_batch(self) -> bool:
        return self._queued_cost >= self.budget

    def take(self, wait: bool) -> list[Task]:
        """The next batch, which may be empty. A piece that is passed over leads the next, so none waits for ever."""
        with self._changed:
            if wait:
                self._changed.wait_for(lambda: self._queue or self.refusal)
            batch: list[Task] = []
            passed: list[_Entry] = []
            room = self.budget
            while self._queue and len(passed) < _LOOKAHEAD:
                task, cost = self._queue.pop()
                wanted = not task.job.future.done()
                if wanted and batch and cost > room:
                    passed.append((task, cost))
                    continue
                self._queued_cost -= cost
                if wanted:
                    batch.append(task)
                    room -= cost
            for entry in reversed(passed):
                self._queue.put_first(entry)
            if batch and self._observer:
                self._observer(1 - room / self.budget, _first_waits(batch))
            return batch

    def close(self, refusal: Exception) -> None:
        """Fail all queued and future work, with the first reason given."""
        with self._changed:
            self.refusal = self.refusal or refusal
            dropped, self._queue = self._queue, _Rota()
            self._changed.notify_all()
        while dropped:
            dropped.pop()[0].job.fail(self.refusal)


def _first_waits(batch: list[Task]) -> list[float]:
    now, waits = time.monotonic(), []
    for task in batch:
        if task.job.waiting_since is not None:
            waits.append(now - task.job.waiting_since)
            task.job.waiting_since = None
    return waits
