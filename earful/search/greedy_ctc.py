"""Greedy CTC: each row's best token, with repeats merged and blanks dropped."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from earful.kernels.backend import Backend
from earful.kernels.packing import Packing
from earful.kernels.tokens import Tokens
from earful.search.interface import Work


class GreedyCtc:
    """Its rows are logits. Each clip must end in a gap, which keeps its last token from the next clip's first."""

    def __init__(self, backend: Backend, tokens: int, blank: int, max_rows: int) -> None:
        self.room, self._blank = max_rows, blank
        self.encoded = torch.zeros(max_rows, tokens, device=backend.device)
        self._host = backend.host_twin(torch.zeros(max_rows, 2, device=backend.device))
        self._first_rows = np.zeros(1, int)

    def capture(self, record: Callable[[Work], Work]) -> None:
        """It repeats nothing."""

    def begin(self, packing: Packing, lengths: Sequence[int], guides: Sequence[Any]) -> Sequence[int]:
        self._first_rows = np.cumsum([0, *map(packing.geometry.rows, lengths)])
        probability, best = self.encoded[: packing.rows].softmax(1).max(1)
        best = best.where(packing.has_audio(), self._blank)
        self._host[: packing.rows].copy_(torch.stack([best.float(), probability], 1), non_blocking=True)
        return range(len(lengths))

    def advance(self) -> None:
        """All is queued by `begin`."""

    def look(self) -> dict[int, Tokens]:
        best, probability = self._host.numpy()[: self._first_rows[-1]].T
        starts = np.flatnonzero(np.diff(best, prepend=-1))
        fields = best[starts], starts, np.diff(starts, append=len(best)), np.maximum.reduceat(probability, starts)
        tokens = np.stack(fields, 1).astype(np.float32)[best[starts] != self._blank]
        bounds = np.searchsorted(tokens[:, 1], self._first_rows)
        tokens[:, 1] -= self._first_rows[:-1].repeat(np.diff(bounds))
        return {slot: tokens[first:after] for slot, (first, after) in enumerate(pairwise(bounds))}
