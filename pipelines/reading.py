"""A share of the inputs, as a stream of spans."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from earful.audio.decode import decode
from earful.audio.samples import RATE, Samples
from earful.audio.segments import Segmenter
from earful.audio.sources import Reading
from earful.engine.prepare import cut_into_spans
from earful.errors import AudioError, SetupError
from earful.formats.manifests.item import Audio, Stretch
from earful.models.catalog import Choice
from earful.models.listening import Span
from earful.options import BulkOptions
from earful.stores import Stores
from pipelines.fetch import Fetched, fetch
from pipelines.plan import Input
from pipelines.watchdog import ending_on_a_hang

_OVERSHOOT = RATE // 2
"""Manifests round their times, so a segment may end this far past its recording without a warning."""


class End(NamedTuple):
    """It follows each input's spans."""

    warnings: Sequence[str] = ()
    error: str | None = None
    offset: float | None = None


Event = Span | End


def by_recording(inputs: list[Input]) -> list[list[Input]]:
    """Each recording's inputs, in the order of their starts."""
    recordings: dict[Audio, list[Input]] = {}
    for each in inputs:
        recordings.setdefault(each.item.audio, []).append(each)
    return [
        sorted(same, key=lambda each: each.item.stretch.start if each.item.stretch else 0)
        for same in recordings.values()
    ]


@dataclass(frozen=True)
class Reader:
    options: BulkOptions
    stores: Stores
    span_seconds: int
    threads: int

    @property
    def choice(self) -> Choice:
        return Choice.of(self.options, self.options.task)

    def events(self, recordings: list[list[Input]]) -> Iterator[Event]:
        """A decoder that hangs ends the process, like one that crashes."""
        sources = fetch([inputs[0].item.audio for inputs in recordings], self.stores)
        events = chain.from_iterable(map(self._recording, recordings, sources))
        return ending_on_a_hang(events)

    def _recording(self, inputs: list[Input], source: Fetched) -> Iterator[Event]:
        reading = Reading(self.options.channels == "split", self.options.max_hours, self.threads)
        try:
            if isinstance(source, AudioError):
                raise source
            blocks = decode(source, reading)
            first = next(blocks, None)  # It tells the rate that some manifests count in.
        except Exception as error:
            yield from [End(error=_cause(error))] * len(inputs)
            return
        segmenter = Segmenter(chain([] if first is None else [first], blocks))
        bounds = [_bounds(each.item.stretch, reading.rate or RATE) for each in inputs]
        for each, (start, end), following in zip(
            inputs, bounds, [*(start for start, _ in bounds[1:]), None], strict=True
        ):
            offset = start / RATE if each.item.stretch else None
            try:
                yield from self._spans(segmenter.segment(start, end, following))
            except Exception as error:
                past_the_end = isinstance(error, AudioError) and start >= segmenter.decoded > 0
                cause = f"it starts after the recording's end at {segmenter.decoded / RATE:.2f} s"
                yield End(error=cause if past_the_end else _cause(error), offset=offset)
                continue
            warnings = list(reading.warnings) if end is None or end > segmenter.decoded else []
            if end is not None and end > segmenter.decoded + _OVERSHOOT:
                warnings.append(f"the recording ends {(end - segmenter.decoded) / RATE:.2f} s before the segment does")
            yield End(warnings, None, offset)

    def _spans(self, blocks: Iterator[Samples]) -> Iterator[Span]:
        return cut_into_spans(blocks, self.choice.open(), self.options, self.span_seconds * RATE)


def _bounds(stretch: Stretch | None, rate: int) -> tuple[int, int | None]:
    if stretch is None:
        return 0, None
    scale = RATE / rate if stretch.in_samples else RATE
    return round(stretch.start * scale), None if stretch.end is None else round(stretch.end * scale)


def _cause(error: Exception) -> str:
    """Whatever a decoder raises for one file in a million must not end the job."""
    if isinstance(error, SetupError):
        raise error
    return str(error) if isinstance(error, AudioError) else f"its decoder failed: {error!r}"
