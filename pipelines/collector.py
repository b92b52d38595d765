"""The one writer of an output. It runs in the driver, and takes each id once however often Ray delivers it."""

import time
from collections import defaultdict
from typing import Any

import pyarrow as pa

from earful.audio.samples import RATE
from earful.formats.output.folder import Output
from earful.models.listening import Heard
from pipelines.plan import Plan
from pipelines.shares import likely_seconds
from pipelines.stages import Delivery, Part, Stages

_SAVE_SECONDS = (2, 120)
"""A kill loses at most a tenth of the time run so far, within these bounds."""
_SAVE_BYTES = 128 << 20


class Collector:
    def __init__(self, plan: Plan, output: Output) -> None:
        self._output, self._outdated = output, plan.outdated
        self.waiting = {each.item.id: likely_seconds(each) for each in plan.todo}
        self.likely_total, self._likely_done = sum(self.waiting.values()), 0.0
        self._parts: dict[str, dict[int, tuple[Part, list[Heard]]]] = defaultdict(dict)
        self._unsaved: list[pa.Table] = []
        self._unsaved_bytes = 0
        self._started = self._saved = time.monotonic()
        self.failures: list[tuple[str, str]] = []

    @property
    def share_done(self) -> float:
        """By the estimates of length, with credit for the parts of long inputs."""
        heard = {
            name: sum(piece.length for _, pieces in parts.values() for piece in pieces)
            for name, parts in self._parts.items()
        }
        begun = sum(min(samples / RATE, self.waiting[name]) for name, samples in heard.items())
        return (self._likely_done + begun) / self.likely_total

    def add(self, delivery: Delivery, stages: Stages) -> None:
        joined = [result for part in delivery.parts if (result := self._join(part, stages))]
        rows = pa.concat_tables([delivery.rows, stages.table(joined)]) if joined else delivery.rows
        wanted = []
        for name, error in zip(rows["id"].to_pylist(), rows["error"].to_pylist(), strict=True):
            wanted.append(name in self.waiting)
            if wanted[-1]:
                self._likely_done += self.waiting.pop(name)
                self._parts.pop(name, None)
                self.failures += [(name, error)] * bool(error)
        if any(wanted):
            self._unsaved.append(rows if all(wanted) else rows.filter(wanted))
            self._unsaved_bytes += rows.nbytes
        now = time.monotonic()
        interval = min(max((now - self._started) / 10, _SAVE_SECONDS[0]), _SAVE_SECONDS[1])
        if now - self._saved > interval or self._unsaved_bytes > _SAVE_BYTES:
            self.save()

    def start_again(self) -> None:
        """Another pass cuts long inputs into other parts."""
        self._parts.clear()

    def save(self) -> None:
        """Old rows go before new ones come, so that at no moment is an id there twice."""
        unsaved, self._unsaved, self._unsaved_bytes = self._unsaved, [], 0
        if unsaved:
            while self._outdated:
                self._output.remove(*self._outdated.popitem())
            self._output.add(pa.concat_tables(unsaved))
        self._saved = time.monotonic()

    def _join(self, arrived: tuple[Part, list[Heard]], stages: Stages) -> dict[str, Any] | None:
        """The input's result, if this was the last of its parts to arrive."""
        if (name := arrived[0].input.item.id) not in self.waiting:
            return None
        parts = self._parts[name]
        parts[arrived[0].number] = arrived
        last = parts[max(parts)][0]
        if last.end is None or len(parts) <= last.number:
            return None
        return stages.result(last, [piece for number in sorted(parts) for piece in parts[number][1]])
