"""Greedy search for a transducer, for all clips at once.

Each step moves every clip on by one token or blank, each at its own row. All state lives in
buffers that never move and a step reads nothing back to the host, so steps run in CUDA graphs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from earful.kernels.packing import MIN_CLIP_ROWS, Packing
from earful.kernels.plan import Plan
from earful.kernels.tokens import TOKEN_FIELDS
from earful.kernels.transducer import Cursors
from earful.search.found import Found
from earful.search.interface import Work
from earful.search.scorers import CONTEXT_FIELDS, Scorers, Tables
from earful.search.steps import Steps
from earful.search.transducer import Prediction, Transducer


class GreedyTdt:
    """A clip's guide is its line of `Vocabulary.allowed`, and its keywords. A batch is handed back whole."""

    def __init__(self, transducer: Transducer, tables: Tables, plan: Plan) -> None:
        self._transducer, self._backend, self._plan, self._scorers = transducer, tables.backend, plan, Scorers(tables)
        self._steps = Steps(self._step, self._scorers)
        self.room = max_rows = plan.max_rows
        self._clips = self._rows = self._rows_left = 0
        backend, vocabulary, clips = tables.backend, transducer.vocabulary, max_rows // MIN_CLIP_ROWS
        width = vocabulary.embedding.shape[1]

        def zeros(*shape: int, dtype: torch.dtype = backend.dtype) -> torch.Tensor:
            return torch.zeros(shape, dtype=dtype, device=backend.device)

        self.encoded, self._current = zeros(max_rows, width), zeros(clips, width)
        self._prediction = Prediction.empty(transducer, backend, clips)
        self._contexts = zeros(clips, CONTEXT_FIELDS, dtype=torch.long)
        self._cursors = zeros(len(Cursors._fields), clips + -clips % 4, dtype=torch.int32)
        self._records = zeros(max_rows * vocabulary.max_repeats + 1, TOKEN_FIELDS, dtype=torch.float32)
        self._host_cursors, self._host_records = map(backend.host_twin, (self._cursors, self._records))

    def capture(self, record: Callable[[Work], Work]) -> None:
        self._steps.capture(record, self._plan.slot_sizes, self._plan.steps_per_launch)

    def begin(self, packing: Packing, lengths: Sequence[int], guides: Sequence[Any]) -> Sequence[int]:
        vocabulary, clips, upload = self._transducer.vocabulary, len(lengths), self._backend.upload
        self._clips, self._rows, self._rows_left = clips, packing.rows, packing.geometry.rows(max(lengths))
        scripts, keywords = zip(*guides, strict=True)
        first_rows, rows, *_ = packing.table[:clips].T
        self._cursors.zero_()
        cursors = Cursors(*self._cursors[:, :clips])
        cursors.row.copy_(first_rows)
        cursors.end.copy_(first_rows + rows)
        cursors.written.copy_(first_rows * vocabulary.max_repeats)
        cursors.script.copy_(upload(np.array(scripts, np.int32)))
        cursors.emitted.fill_(1)
        self._contexts.zero_()[:clips] = upload(self._scorers.load(keywords))
        self._prediction.begin(vocabulary, clips)
        self._current[:clips] = self.encoded[first_rows]
        return range(clips)

    def advance(self, may_wait: bool) -> None:
        self._steps.run(self._plan.slots_for(self._clips), self._plan.steps_for(self._rows_left))
        lines = self._rows * self._transducer.vocabulary.max_repeats
        self._host_cursors.copy_(self._cursors, non_blocking=True)
        self._host_records[:lines].copy_(self._records[:lines], non_blocking=True)

    def look(self) -> dict[int, Found] | None:
        cursors = Cursors(*self._host_cursors.numpy())
        self._rows_left = int((cursors.end - cursors.row).max())
        if self._rows_left > 0:
            return None
        records, repeats, found = self._host_records.numpy(), self._transducer.vocabulary.max_repeats, {}
        ends, written = cursors.end[: self._clips].tolist(), cursors.written[: self._clips].tolist()
        for slot, (first_row, after) in enumerate(zip([0, *ends], written, strict=False)):
            found[slot] = Found(records[first_row * repeats : after].copy())
            found[slot].tokens[:, 1] -= first_row
        return found

    def _step(self, slots: int) -> None:
        """One step for the first `slots` clips. It changes nothing for a clip that has ended."""
        vocabulary, cursors, current = (
            self._transducer.vocabulary,
            Cursors(*self._cursors[:, :slots]),
            self._current[:slots],
        )
        logits = self._prediction.logits(self._transducer, self._backend, current, cursors.emitted)
        if not self._scorers.is_idle:
            of_tokens = vocabulary.allowed_only(logits, cursors.script)
            self._scorers.steer(of_tokens, self._contexts[:slots], cursors.row < cursors.end, vocabulary.blank)
        embedded = self._prediction.states[:slots, 0]
        self._backend.kernels.advance(logits, vocabulary, self.encoded, cursors, self._records, embedded, current)
