"""Which pieces run next. It knows nothing of devices."""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Generator, Hashable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from enum import IntEnum
from typing import Any, NamedTuple

from earful.engine.listen import Heard, Need

_LOOKAHEAD = 32
"""How many pieces that do not fit are passed over in search of some that fill the batch."""

_REQUESTS_TURN = 4
"""One batch in so many starts with the requests, so that no number of live streams can shut them out."""

BatchObserver = Callable[[float, list[float]], None]
"""Told the share of the budget that a batch fills, and the seconds that the spans starting in it have waited."""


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
    """A span on its way through the device. Cancelling its future drops the pieces still queued."""

    def __init__(self, pieces: int, script: int, turn: Turn = IN_ORDER) -> None:
        self.future: Future[list[Heard]] = Future()
        self.script, (self.caller, self.urgency) = script, turn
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
    """Live finals, then requests in fair shares, then live partials, in batches that cost at most `budget`."""

    def __init__(
        self, budget: int, cost: Callable[[int], int], observer: BatchObserver | None = None, partial_share: float = 0
    ) -> None:
        """Partials make finals wait, so they get only `partial_share` of a batch. One may always run alone."""
        self.budget, self._partial_share = budget, partial_share
        self._cost, self._observer = cost, observer
        self._queues = [_Rota() for _ in Urgency]
        self._queued_cost = self._batches = 0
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
                queue = self._queues[entry[0].job.urgency]
                (queue.put_first if first else queue.append)(entry)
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
                self._changed.wait_for(lambda: any(self._queues) or self.refusal)
            finals, requests, partials = self._queues
            self._batches += any(self._queues)
            batch: list[Task] = []
            filled = 0
            for queue in (finals, requests) if self._batches % _REQUESTS_TURN else (requests, finals):
                filled += self._fill(batch, queue, self.budget - filled)
            filled += self._fill(batch, partials, min(self.budget - filled, int(self.budget * self._partial_share)))
            if batch and self._observer:
                self._observer(filled / self.budget, _first_waits(batch))
            return batch

    def _fill(self, batch: list[Task], queue: _Rota, room: int) -> int:
        """Returns the cost of what it adds."""
        passed: list[_Entry] = []
        filled = 0
        while queue and len(passed) < _LOOKAHEAD:
            task, cost = queue.pop()
            wanted = not task.job.future.done()
            if wanted and batch and filled + cost > room:
                passed.append((task, cost))
                continue
            self._queued_cost -= cost
            if wanted:
                batch.append(task)
                filled += cost
        for entry in reversed(passed):
            queue.put_first(entry)
        return filled

    def close(self, refusal: Exception) -> None:
        """Fail all queued and future work, with the first reason given."""
        with self._changed:
            self.refusal = self.refusal or refusal
            dropped, self._queues = self._queues, [_Rota() for _ in Urgency]
            self._changed.notify_all()
        for queue in dropped:
            while queue:
                queue.pop()[0].job.fail(self.refusal)


def _first_waits(batch: list[Task]) -> list[float]:
    now, waits = time.monotonic(), []
    for task in batch:
        if task.job.waiting_since is not None:
            waits.append(now - task.job.waiting_since)
            task.job.waiting_since = None
    return waits
