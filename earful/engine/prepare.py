"""The first step, on any core: a source becomes spans of pieces."""

from collections.abc import Iterable, Iterator
from typing import Any

from earful.audio.cut import Cutter, Piece
from earful.audio.decode import decode
from earful.audio.samples import RATE, Samples
from earful.audio.sources import Reading, Source
from earful.errors import AudioError
from earful.models.interface import Model
from earful.models.listening import Span
from earful.options import CallOptions

_LONGEST_SPAN = 600 * RATE
_SHORTEST_SOURCE = RATE // 10


class Prepared:
    """A source's spans, decoded only as far as they are taken. Raises `AudioError` for one that is no use."""

    def __init__(self, source: Source, model: Model[Any], options: CallOptions, span: int = _LONGEST_SPAN) -> None:
        reading = Reading(options.channels == "split", options.max_hours)
        self.warnings = reading.warnings
        """Complete once all the spans are taken."""
        self._spans = cut_into_spans(decode(source, reading), model, options, span)

    def __iter__(self) -> Iterator[Span]:
        return self._spans


def _pieces(blocks: Iterable[Samples], model: Model[Any]) -> Iterator[Piece]:
    cutters: dict[int, Cutter] = {}
    length = 0
    for block in blocks:
        # A channel that comes or goes in mid-file starts or ends there.
        for channel in [channel for channel in cutters if channel >= block.shape[1]]:
            yield from cutters.pop(channel).finish()
        for channel, samples in enumerate(block.T):
            if channel not in cutters:
                cutters[channel] = Cutter(model.piece_lengths, channel, length)
            yield from cutters[channel].feed(samples)
        length += len(block)
    if length < _SHORTEST_SOURCE:
        raise AudioError(f"too short: {length / RATE:.3f} s of audio, and a word takes {_SHORTEST_SOURCE / RATE} s")
    for cutter in cutters.values():
        yield from cutter.finish()


def cut_into_spans(blocks: Iterable[Samples], model: Model[Any], options: CallOptions, longest: int) -> Iterator[Span]:
    span, length = Span([], options), 0
    recalled: list[Piece] = []
    for piece in _pieces(blocks, model):
        if length and length + len(piece.samples) > longest:
            yield span
            span, length = Span([], options, tuple(recalled)), 0
        span.pieces.append(piece)
        length += len(piece.samples)
        if model.recalls(piece, recalled, options):
            recalled.append(piece._replace(samples=piece.samples.copy()))  # not the whole block that it lies in
    yield span
