"""Greedy search for a token-and-duration transducer (arXiv 2304.06795), for all clips at once.

Each step moves every clip on by one token or blank, each at its own row. All state lives in
buffers that never move and a step reads nothing back to the host, so steps run in CUDA graphs.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from earful.kernels.backend import Backend
from earful.kernels.linear import Linear
from earful.kernels.packing import MIN_CLIP_ROWS, Packing
from earful.kernels.plan import Plan
from earful.kernels.tokens import TOKEN_FIELDS, Tokens
from earful.kernels.transducer import Cursors, Vocabulary
from earful.search.interface import Work


@dataclass(frozen=True)
class Transducer:
    """The prediction and joint networks."""

    vocabulary: Vocabulary
    lstm: Sequence[Linear]  # each takes its input and its hidden state side by side
    join: Linear  # projects the prediction, adds the encoder's row, and applies ReLU
    head: Linear


class GreedyTdt:
    """A clip's guide is its line of `Vocabulary.allowed`. A batch's clips are handed back together."""

    def __init__(self, transducer: Transducer, backend: Backend, plan: Plan) -> None:
        self._transducer, self._backend, self._plan = transducer, backend, plan
        self.room = max_rows = plan.max_rows
        self._clips = self._rows = self._rows_left = 0
        self._graphs: dict[int, Work] = {}
        vocabulary, layers, clips = transducer.vocabulary, len(transducer.lstm), max_rows // MIN_CLIP_ROWS
        width = vocabulary.embedding.shape[1]

        def zeros(*shape: int, dtype: torch.dtype = backend.dtype) -> torch.Tensor:
            return torch.zeros(shape, dtype=dtype, device=backend.device)

        self.encoded = zeros(max_rows, width)
        self._current = zeros(clips, width)
        self._states = zeros(clips, 1 + layers, width)  # the last token's embedding, then each layer's output
        self._cells = zeros(layers, clips, width, dtype=torch.float32)
        self._cursors = zeros(len(Cursors._fields), clips + -clips % 4, dtype=torch.int32)
        self._records = zeros(max_rows * vocabulary.max_repeats + 1, TOKEN_FIELDS, dtype=torch.float32)
        self._host_cursors, self._host_records = map(backend.host_twin, (self._cursors, self._records))
        self._scripts = backend.host_twin(zeros(clips, dtype=torch.int32))

    def capture(self, record: Callable[[Work], Work]) -> None:
        self._graphs = {slots: record(partial(self._steps, slots)) for slots in reversed(self._plan.slot_sizes)}

    def begin(self, packing: Packing, lengths: Sequence[int], guides: Sequence[Any]) -> Sequence[int]:
        vocabulary, clips = self._transducer.vocabulary, len(lengths)
        self._clips, self._rows, self._rows_left = clips, packing.rows, packing.geometry.rows(max(lengths))
        first_rows, rows, *_ = packing.table[:clips].T
        self._scripts.numpy()[:clips] = guides
        self._cursors.zero_()
        cursors = Cursors(*self._cursors[:, :clips])
        cursors.row.copy_(first_rows)
        cursors.end.copy_(first_rows + rows)
        cursors.written.copy_(first_rows * vocabulary.max_repeats)
        cursors.script.copy_(self._scripts[:clips], non_blocking=True)
        cursors.emitted.fill_(1)
        self._cells[:, :clips].zero_()
        self._states[:clips].zero_()
        self._states[:clips, 0] = vocabulary.embedding[vocabulary.blank]
        self._current[:clips] = self.encoded[first_rows]
        return range(clips)

    def advance(self) -> None:
        plan = self._plan
        slots = plan.slots_for(self._clips)
        steps = self._graphs.get(slots) or partial(self._steps, slots)
        for _ in range(max(1, math.ceil(self._rows_left * plan.steps_per_row / plan.steps_per_launch))):
            steps()
        lines = self._rows * self._transducer.vocabulary.max_repeats
        self._host_cursors.copy_(self._cursors, non_blocking=True)
        self._host_records[:lines].copy_(self._records[:lines], non_blocking=True)

    def look(self) -> dict[int, Tokens] | None:
        cursors = Cursors(*self._host_cursors.numpy())
        self._rows_left = int((cursors.end - cursors.row).max())
        return None if self._rows_left > 0 else dict(enumerate(self._tokens()))

    def _steps(self, slots: int) -> None:
        for _ in range(self._plan.steps_per_launch):
            self._step(slots)

    def _step(self, slots: int) -> None:
        """One step for the first `slots` clips. It changes nothing for a clip that has ended."""
        transducer, kernels = self._transducer, self._backend.kernels
        cursors, states, current = Cursors(*self._cursors[:, :slots]), self._states[:slots], self._current[:slots]
        for layer, gates in enumerate(transducer.lstm):
            inputs = states[:, layer : layer + 2].flatten(1)
            kernels.lstm_cell(gates(inputs), self._cells[layer, :slots], states[:, layer + 1], cursors.emitted)
        logits = transducer.head(transducer.join(states[:, -1], current))
        kernels.advance(logits, transducer.vocabulary, self.encoded, cursors, self._records, states[:, 0], current)

    def _tokens(self) -> list[Tokens]:
        cursors = Cursors(*self._host_cursors.numpy()[:, : self._clips].tolist())
        records, repeats, found = self._host_records.numpy(), self._transducer.vocabulary.max_repeats, []
        for first_row, written in zip([0, *cursors.end], cursors.written, strict=False):
            found.append(records[first_row * repeats : written].copy())
            found[-1][:, 1] -= first_row
        return found
