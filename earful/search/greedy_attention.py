"""Greedy search for an attention decoder, in which a clip that ends gives its slot to a waiting one.

Every pass of the decoder is on rows that each name a slot and a position, and all state lives in
buffers that never move. So three CUDA graphs serve any mix of clips, prompts and languages.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from earful.kernels.backend import Backend
from earful.kernels.packing import Packing
from earful.kernels.plan import Plan
from earful.kernels.suite import TWINS
from earful.search.alignment import affinities, boundaries
from earful.search.interface import Work
from earful.search.loops import LOOP_TOKENS, before_loop
from earful.search.prompting import Decoded, Prompting

_PREFIX_ROWS = 64
_POSITION, _START, _LAST, _LANGUAGE, _ENDED = range(-5, 0)
"""A slot's line of the state is its tokens and then these: the position to read next, that of the prefix's
last token, the one at which to give up, that of the language, and whether the text has ended."""


class Vocabulary(NamedTuple):
    start: int
    end: int
    bans: torch.Tensor
    """[3, tokens], to add to the logits: of a later token, of the first, and of a language."""


class Decoder(Protocol):
    """With a cache of its own. The slot after the last is a spare, for rows that stand for nothing."""

    slots: int
    positions: int

    def remember(self, encoded: torch.Tensor, slots: torch.Tensor) -> None:
        """Put clips' encoded rows into slots."""

    def __call__(self, tokens: torch.Tensor, slots: torch.Tensor, positions: torch.Tensor) -> torch.Tensor: ...

    def logits(self, states: torch.Tensor) -> torch.Tensor: ...

    def aligning_heads(self, slot: int, positions: slice, frames: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """The queries and keys of the heads that follow the audio."""


class _Clip(NamedTuple):
    prompting: Prompting
    frames: int


class GreedyAttention:
    def __init__(
        self, decoder: Decoder, vocabulary: Vocabulary, backend: Backend, plan: Plan, width: int, patience: int
    ) -> None:
        """Where it has the device to itself, it takes up to `patience` steps before it lets new clips in."""
        self._decoder, self._vocabulary, self._backend, self._plan = decoder, vocabulary, backend, plan
        self._patience, self._steps = patience if plan.lanes == 1 else 0, 0
        self._clips: dict[int, _Clip] = {}
        self._graphs: dict[str, Work] = {}
        self._spare = slots = decoder.slots
        device = backend.device
        self.encoded = torch.zeros(plan.max_rows, width, dtype=backend.dtype, device=device)
        self._state = torch.zeros(slots + 1, decoder.positions - _POSITION, dtype=torch.long, device=device)
        self._probabilities = torch.zeros(slots + 1, decoder.positions, device=device)
        self._rows = torch.tensor([[slots, 0]] * max(slots, _PREFIX_ROWS), device=device)
        self._host_state, self._host_probabilities = map(backend.host_twin, (self._state, self._probabilities))
        self._host_state[slots, _ENDED] = self._state[slots, _ENDED] = 1
        # Each upload between two looks has its own lines, since the device may read them much later.
        self._uploads = backend.host_twin(self._rows.new_zeros(slots * (decoder.positions + 3) + _PREFIX_ROWS, 2))
        self._uploaded = 0
        self._passes = {
            "detect": (self._detect, slots),
            "read": (self._read, _PREFIX_ROWS),
            "step": (self._step, slots),
        }

    @property
    def room(self) -> int:
        """None until it is worth a pass of the encoder."""
        rows = (self._spare - len(self._clips)) * self._plan.row_sizes[0]
        return rows if 2 * rows >= self._plan.budget else 0

    def capture(self, record: Callable[[Work], Work]) -> None:
        if self._backend.kernels is not TWINS:  # Attention's twin loops over rows on the host.
            self._graphs = {name: record(partial(work, rows)) for name, (work, rows) in self._passes.items()}

    def begin(self, packing: Packing, lengths: Sequence[int], guides: Sequence[Any]) -> Sequence[int]:
        slots = [slot for slot in range(self._spare) if slot not in self._clips][: len(lengths)]
        self._decoder.remember(
            self.encoded[: len(slots) * self._plan.row_sizes[0]], self._upload([(s, 0) for s in slots])[:, 0]
        )
        clips = {
            slot: _Clip(guide, -(-length // packing.geometry.row_samples))
            for slot, guide, length in zip(slots, guides, lengths, strict=True)
        }
        for slot, ((prefix, language_place, _, wants_text), _) in clips.items():
            line, start = self._host_state.numpy()[slot], len(prefix) - 1
            line[: len(prefix)] = prefix
            line[_POSITION:] = (
                start,
                start,
                self._decoder.positions - 1 if wants_text else start + 1,
                language_place or 0,
                0,
            )
        self._state.copy_(self._host_state, non_blocking=True)
        self._run("detect", [(slot, 0) for slot, clip in clips.items() if clip.prompting.language_place])
        self._run("read", [(slot, at) for slot, clip in clips.items() for at in range(len(clip.prompting.prefix) - 1)])
        self._clips |= clips
        return slots

    def advance(self) -> None:
        self._run("step", [(slot, 0) for slot in self._clips], times=self._plan.steps_per_launch)
        self._steps += self._plan.steps_per_launch
        self._host_state.copy_(self._state, non_blocking=True)
        self._host_probabilities.copy_(self._probabilities, non_blocking=True)

    def look(self) -> dict[int, Decoded] | None:
        self._uploaded, state, ended = 0, self._host_state.numpy(), {}
        for slot in self._clips:
            line = state[slot]
            text = line[line[_START] + 1 : line[_POSITION] + 1]
            if line[_ENDED] or len(text) % LOOP_TOKENS < self._plan.steps_per_launch:
                if (kept := before_loop(text)) is not None:
                    ended[slot] = kept, False
                elif line[_ENDED]:  # The last token stands for the end, also where there was no room for more.
                    ended[slot] = len(text) - 1, bool(text[-1] == self._vocabulary.end)
        if not ended and self._steps < self._patience:
            return None
        self._steps = 0
        # All are queued before the first is waited for.
        liked = {slot: self._affinity(slot, count) for slot, (count, _) in ended.items()}
        return {slot: self._decoded(slot, *ended[slot], affinity) for slot, affinity in liked.items()}

    def _affinity(self, slot: int, count: int) -> torch.Tensor | None:
        """A token's line is the query that chose it. That of the text's end takes the frames after the last."""
        (prompting, frames), start = self._clips[slot], len(self._clips[slot].prompting.prefix) - 1
        if not prompting.wants_times or not count:
            return None
        return affinities(self._decoder.aligning_heads(slot, slice(start - 1, start + count + 1), frames))[1:]

    def _decoded(self, slot: int, count: int, is_whole: bool, affinity: torch.Tensor | None) -> Decoded:
        line, first = self._host_state.numpy()[slot], len(self._clips.pop(slot).prompting.prefix)
        starts = np.zeros(count + 1) if affinity is None else boundaries(affinity.cpu().numpy())
        fields = (
            line[first:][:count],
            starts[:-1],
            np.diff(starts),
            self._host_probabilities.numpy()[slot, first:][:count],
        )
        return Decoded(np.stack(fields, 1).astype(np.float32), tuple(line[:first].tolist()), is_whole)

    def _upload(self, rows: list[tuple[int, int]]) -> torch.Tensor:
        lines = self._uploads[self._uploaded :][: len(rows)]
        lines.numpy()[:] = rows
        self._uploaded += len(rows)
        return self._rows[: len(rows)].copy_(lines, non_blocking=True)

    def _run(self, name: str, rows: list[tuple[int, int]], times: int = 1) -> None:
        work, most = self._passes[name]
        for first in range(0, len(rows), most):
            some, graph = rows[first : first + most], self._graphs.get(name)
            self._upload(some + [(self._spare, 0)] * (most - len(some) if graph else 0))
            for _ in range(times):
                graph() if graph else work(len(some))

    def _detect(self, rows: int) -> None:
        """With no prompt before it, which would pull towards its own language."""
        slots, positions = self._rows[:rows].T.contiguous()
        states = self._decoder(torch.full_like(slots, self._vocabulary.start), slots, positions)
        self._state[slots, self._state[slots, _LANGUAGE]] = (
            self._decoder.logits(states) + self._vocabulary.bans[2]
        ).argmax(1)

    def _read(self, rows: int) -> None:
        slots, positions = self._rows[:rows].T.contiguous()
        self._decoder(self._state[slots, positions], slots, positions)

    def _step(self, rows: int) -> None:
        state, slots = self._state, self._rows[:rows, 0]
        is_going = state[slots, _ENDED] == 0
        slots = slots.where(is_going, self._spare)
        positions, starts, lasts = state[slots, _POSITION:_LANGUAGE].T.contiguous()
        logits = self._decoder.logits(self._decoder(state[slots, positions], slots, positions))
        logits += self._vocabulary.bans[(positions == starts).long()]
        probabilities, tokens = logits.softmax(1).max(1)
        positions = positions + is_going
        state[slots, positions] = tokens
        self._probabilities[slots, positions] = probabilities
        state[slots, _POSITION] = positions
        state[slots, _ENDED] = ((tokens == self._vocabulary.end) | (positions >= lasts)).long()
