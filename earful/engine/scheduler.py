"""Which pieces run next. It knows nothing of devices."""

import threading
import time
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from functools import partial

from earful.engine.tasks import Job, Task, Urgency
from earful.models.listening import Detect, Heard, Listener

_LOOKAHEAD = 32
"""How many pieces that do not fit are passed over in search of some that fill the batch."""

_REQUESTS_TURN = 4
"""One batch in so many starts with the requests, so that no number of live streams can shut them out."""

BatchObserver = Callable[[float, list[float]], None]
"""Told the share of the budget that a batch fills, and the seconds that the spans starting in it have waited."""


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
        self,
        budget: int,
        cost: Callable[[int], int],
        observer: BatchObserver | None = None,
        partial_share: float = 0,
        detection_budget: int = 0,
    ) -> None:
        """Partials make finals wait, so they get only `partial_share` of a batch. One may always run alone.

        The speech detector has batches of its own, of `detection_budget` samples.
        """
        self.budget, self._partial_share, self._detection_budget = budget, partial_share, detection_budget
        self._cost, self._observer = cost, observer
        self._queues, self._detections = [_Rota() for _ in Urgency], [_Rota() for _ in Urgency]
        self._jobs: set[Job] = set()
        self._queued_cost = self._batches = 0
        self._changed = threading.Condition()
        self.refusal: Exception | None = None
        """Set once the scheduler is closed: what all work then fails with."""

    def cost(self, task: Task) -> int:
        return self._cost(len(task.need.samples))

    def start(self, job: Job, listener: Listener[list[Heard]]) -> None:
        tasks, jobs = job.start(listener), self._jobs
        jobs.add(job)
        # Through a weak reference, or the job and its audio would wait for the garbage collector.
        job.future.add_done_callback(partial(_forget, jobs, weakref.ref(job)))
        self.add(tasks)

    def add(self, tasks: list[Task], first: bool = False) -> None:
        """`first` is for tasks that have had their turn before."""
        with self._changed:
            for task in reversed(tasks) if first else tasks:
                if isinstance(task.need, Detect):
                    queue, cost = self._detections[task.job.urgency], len(task.need.samples)
                else:
                    queue, cost = self._queues[task.job.urgency], self.cost(task)
                    self._queued_cost += cost
                (queue.put_first if first else queue.append)((task, cost))
            self._changed.notify_all()
        if self.refusal:
            self.close(self.refusal)

    @property
    def has_full_batch(self) -> bool:
        return self._queued_cost >= self.budget

    @property
    def is_empty(self) -> bool:
        return not any(self._queues) and not any(self._detections)

    def wait(self) -> None:
        """Until there is work, or there will be no more."""
        with self._changed:
            self._changed.wait_for(lambda: not self.is_empty or self.refusal)

    def take_detections(self) -> list[Task]:
        batch, filled = [], 0
        with self._changed:
            for queue in self._detections:
                while queue and filled <= self._detection_budget:
                    task, samples = queue.pop()
                    if not task.job.future.done():
                        batch.append(task)
                        filled += samples
        return batch

    def take(self, room: int) -> list[Task]:
        """The next batch, which may be empty. A piece that is passed over leads the next, so none waits for ever."""
        batch: list[Task] = []
        if not room:
            return batch
        with self._changed:
            finals, requests, partials = self._queues
            self._batches += any(self._queues)
            room, filled = min(room, self.budget), 0
            for queue in (finals, requests) if self._batches % _REQUESTS_TURN else (requests, finals):
                filled += self._fill(batch, queue, room - filled)
            filled += self._fill(batch, partials, min(room - filled, int(self.budget * self._partial_share)))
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
        """Fail all present and future work, with the first reason given."""
        with self._changed:
            self.refusal = self.refusal or refusal
            self._queues, self._detections = [_Rota() for _ in Urgency], [_Rota() for _ in Urgency]
            self._changed.notify_all()
        for job in self._jobs.copy():
            job.fail(self.refusal)


def _forget(jobs: set[Job], job: "weakref.ref[Job]", _future: object) -> None:
    jobs.discard(job())


def _first_waits(batch: list[Task]) -> list[float]:
    now, waits = time.monotonic(), []
    for task in batch:
        if task.job.waiting_since is not None:
            waits.append(now - task.job.waiting_since)
            task.job.waiting_since = None
    return waits
