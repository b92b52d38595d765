"""In place of a search, for a speaker model: each clip's statistics over time."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from earful.kernels.backend import Backend
from earful.kernels.packing import MIN_CLIP_ROWS, Packing
from earful.search.interface import Work


class Pooling:
    """A clip's result is its number of rows, each channel's mean, and each one's sum of squared deviations."""

    def __init__(self, backend: Backend, width: int, max_rows: int) -> None:
        self._backend, self.room, self._clips = backend, max_rows, 0
        self.encoded = torch.zeros(max_rows, width, dtype=backend.product_dtype, device=backend.device)
        self._host = backend.host_twin(torch.zeros(max_rows // MIN_CLIP_ROWS, 1 + 2 * width, device=backend.device))

    def capture(self, record: Callable[[Work], Work]) -> None:
        """It repeats nothing."""

    def begin(self, packing: Packing, lengths: Sequence[int], guides: Sequence[Any]) -> Sequence[int]:
        self._clips = len(lengths)
        statistics = self._backend.kernels.pool_statistics(self.encoded[: packing.rows], packing, self._clips)
        self._host[: self._clips].copy_(statistics, non_blocking=True)
        return range(self._clips)

    def advance(self, may_wait: bool) -> None:
        """All is queued by `begin`."""

    def look(self) -> dict[int, Any]:
        return {slot: line.copy() for slot, line in enumerate(self._host.numpy()[: self._clips])}
