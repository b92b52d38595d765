"""Searching a CTC model's rows: greedily, or with a beam for the clips that have one or have scorers."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from earful.kernels.packing import Packing
from earful.kernels.plan import Plan
from earful.search.beam_ctc import BeamCtc
from earful.search.ctc_frames import Clip, collapse
from earful.search.found import Found
from earful.search.interface import Work
from earful.search.scorers import Tables

_GATHERED_BATCHES = 8
"""On a CPU, a step's cost is mostly that of launching it, so the beam search takes several batches at once."""


class CtcSearch:
    """Its rows are logits, and a clip's guide is its keywords."""

    def __init__(self, tables: Tables, tokens: int, blank: int, plan: Plan) -> None:
        backend, guidance, self._blank, self._batch_rows = tables.backend, tables.guidance, blank, plan.max_rows
        self._beam_for_all = guidance.beam > 1 or guidance.language_model is not None
        self._most_rows = plan.max_rows * (_GATHERED_BATCHES if plan.lanes == 1 else 1)
        self._candidates = min(guidance.candidates, tokens)
        self._beam = BeamCtc(tables, blank, self._candidates, self._most_rows)
        self.encoded = torch.zeros(plan.max_rows, tokens, device=backend.device)
        self._host = backend.host_twin(torch.zeros(2, plan.max_rows, self._candidates, device=backend.device))
        self._arriving: list[tuple[int, slice, Any]] = []
        self._waiting: dict[int, Clip] = {}
        self._held_rows = self._slots = 0
        self._may_wait = False

    @property
    def room(self) -> int:
        return self._most_rows - self._held_rows

    def capture(self, record: Callable[[Work], Work]) -> None:
        self._beam.capture(record)

    def begin(self, packing: Packing, lengths: Sequence[int], guides: Sequence[Any]) -> Sequence[int]:
        geometry, slots = packing.geometry, range(self._slots, self._slots + len(lengths))
        bounds = pairwise(np.cumsum([0, *map(geometry.rows, lengths)]).tolist())
        self._arriving = [
            (slot, slice(first, after - geometry.gap), guide)
            for slot, (first, after), guide in zip(slots, bounds, guides, strict=True)
        ]
        self._slots, self._held_rows = slots.stop, self._held_rows + sum(map(geometry.cost, lengths))
        values, tokens = self.encoded[: packing.rows].log_softmax(1).topk(self._candidates)
        for host, tensor in zip(self._host, (tokens.float(), values), strict=True):
            host[: packing.rows].copy_(tensor, non_blocking=True)
        return slots

    def advance(self, may_wait: bool) -> None:
        self._may_wait = may_wait and self.room >= self._batch_rows

    def look(self) -> dict[int, Found] | None:
        if searched := self._beam.results():
            slots, self._waiting = self._waiting, {}
            return self._ended(dict(zip(slots, searched, strict=True)))
        (tokens, values), found = self._host.numpy(), {}
        for slot, rows, keywords in self._arriving:
            if self._beam_for_all or keywords:
                self._waiting[slot] = Clip(tokens[rows].copy(), values[rows].copy(), keywords)
            else:
                found[slot] = Found(
                    collapse(tokens[rows, 0], values[rows, 0], np.arange(rows.stop - rows.start + 1), self._blank)
                )
        self._arriving = []
        if self._waiting and not self._may_wait and not found:
            self._beam.run(list(self._waiting.values()))
            return None
        return found if self._waiting else self._ended(found)

    def _ended(self, found: dict[int, Found]) -> dict[int, Found]:
        self._held_rows = 0
        return found
