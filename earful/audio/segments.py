"""Many segments of one recording, from a single pass of its decoder."""

from collections import deque
from collections.abc import Iterator

from earful.audio.samples import Samples
from earful.errors import AudioError


class Segmenter:
    """Ask for the segments in the order of their starts. Only what a later one overlaps is kept."""

    def __init__(self, blocks: Iterator[Samples]) -> None:
        self._blocks = blocks
        self._kept: deque[tuple[int, Samples]] = deque()
        self._error: AudioError | None = None
        self.decoded = 0
        """Samples so far."""

    def segment(self, start: int, end: int | None, next_start: int | None) -> Iterator[Samples]:
        """Its blocks, which stop early where the recording does."""
        while self._kept and self._kept[0][0] + len(self._kept[0][1]) <= start:
            self._kept.popleft()
        kept = iter(list(self._kept))
        while placed := next(kept, None) or self._decode(next_start):
            at, block = placed
            if len(part := block[max(start - at, 0) : None if end is None else max(end - at, 0)]):
                yield part
            if end is not None and at + len(block) >= end:
                return

    def _decode(self, keep_from: int | None) -> tuple[int, Samples] | None:
        if self._error:
            raise self._error
        try:
            block = next(self._blocks, None)
        except AudioError as error:
            self._error = error
            raise
        if block is None:
            return None
        at, self.decoded = self.decoded, self.decoded + len(block)
        if keep_from is not None and self.decoded > keep_from:
            self._kept.append((at, block))
        return at, block
