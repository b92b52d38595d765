"""Search for an attention decoder, in which a clip that ends gives its slot to a waiting one.

A slot has a line for each of its beam's hypotheses, and greedy search is a beam of one. Every pass of
the decoder is on rows that each name a line and a position, and all state lives in buffers that never
move. So a few CUDA graphs serve any mix of clips, prompts, languages and keywords.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from earful.kernels.packing import Packing
from earful.kernels.plan import Plan
from earful.kernels.suite import TWINS
from earful.search.alignment import affinities, boundaries
from earful.search.beams import within_margin
from earful.search.found import Hypothesis
from earful.search.interface import Work
from earful.search.loops import LOOP_TOKENS, before_loop
from earful.search.prompting import Decoded, Prompting
from earful.search.scorers import CONTEXT_FIELDS, PHRASE_BASE, Scorers, Tables
from earful.search.steps import Steps

_PREFIX_ROWS = 64
_POSITION, _START, _LAST, _LANGUAGE, _ENDED, _CONTEXT = range(-5 - CONTEXT_FIELDS, 1 - CONTEXT_FIELDS)
"""A line of the state is its tokens and then these: the position to read next, that of the prefix's last
token, the one at which to give up, that of the language, whether the text has ended, and the scorers' context."""


class Vocabulary(NamedTuple):
    start: int
    end: int
    bans: torch.Tensor
    """[3, tokens], to add to the logits: of a later token, of the first, and of a language."""


class Decoder(Protocol):
    """With a cache of its own. The line after the last is a spare, for rows that stand for nothing."""

    slots: int
    positions: int

    def remember(self, encoded: torch.Tensor, slots: torch.Tensor) -> None:
        """Put clips' encoded rows into slots."""

    def __call__(self, tokens: torch.Tensor, lines: torch.Tensor, positions: torch.Tensor) -> torch.Tensor: ...

    def inherit(self, lines: torch.Tensor, parents: torch.Tensor) -> None:
        """Give lines the past of others in their slots."""

    def logits(self, states: torch.Tensor) -> torch.Tensor: ...

    def aligning_heads(self, line: int, positions: slice, frames: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """The queries and keys of the heads that follow the audio."""


class _Clip(NamedTuple):
    prompting: Prompting
    frames: int


class _Text(NamedTuple):
    line: int
    tokens: int
    is_whole: bool


class AttentionSearch:
    def __init__(
        self, decoder: Decoder, vocabulary: Vocabulary, tables: Tables, plan: Plan, width: int, patience: int
    ) -> None:
        """Where it has the device to itself, it takes up to `patience` steps before it lets new clips in."""
        self._decoder, self._vocabulary, self._backend, self._plan = decoder, vocabulary, tables.backend, plan
        self._guidance, self._beam, self._scorers = tables.guidance, tables.guidance.beam, Scorers(tables)
        self._steps = Steps(self._step, self._scorers)
        self._patience, self._taken = patience if plan.lanes == 1 else 0, 0
        self._clips: dict[int, _Clip] = {}
        self._graphs: dict[Callable[[int], None], Work] = {}
        self._spare = lines = decoder.slots * self._beam
        backend, device = tables.backend, tables.backend.device
        self.encoded = torch.zeros(plan.max_rows, width, dtype=backend.dtype, device=device)
        self._state = torch.zeros(lines + 1, decoder.positions - _POSITION, dtype=torch.long, device=device)
        self._numbers = torch.zeros(lines + 1, decoder.positions + 1, device=device)
        """Each token's probability, and then the line's score."""
        self._rows = torch.tensor([[lines, 0]] * max(lines, _PREFIX_ROWS), device=device)
        self._host_state, self._host_numbers = map(backend.host_twin, (self._state, self._numbers))
        self._host_state[lines, _ENDED] = self._state[lines, _ENDED] = 1
        self._staying = torch.tensor([0.0] + [-torch.inf] * max(self._guidance.candidates, self._beam), device=device)

    @property
    def room(self) -> int:
        """None until it is worth a pass of the encoder."""
        rows = (self._decoder.slots - len(self._clips)) * self._plan.row_sizes[0]
        return rows if 2 * rows >= self._plan.budget else 0

    def capture(self, record: Callable[[Work], Work]) -> None:
        if self._backend.kernels is not TWINS:  # Attention's twin loops over rows on the host.
            self._graphs = {work: record(partial(work, _PREFIX_ROWS)) for work in (self._detect, self._read)}
            self._steps.capture(record, [self._spare])

    def begin(self, packing: Packing, lengths: Sequence[int], guides: Sequence[Any]) -> Sequence[int]:
        slots, beam = (
            [slot for slot in range(self._decoder.slots) if slot not in self._clips][: len(lengths)],
            self._beam,
        )
        self._decoder.remember(
            self.encoded[: len(slots) * self._plan.row_sizes[0]], self._backend.upload(np.array(slots))
        )
        frames = (-(-length // packing.geometry.row_samples) for length in lengths)
        new = dict(zip(slots, map(_Clip, guides, frames), strict=True))
        self._clips |= new
        contexts = self._scorers.load([clip.prompting.keywords for clip in self._clips.values()])
        for (slot, (prompting, _)), context in zip(self._clips.items(), contexts, strict=True):
            state, numbers = (each.numpy()[slot * beam :][:beam] for each in (self._host_state, self._host_numbers))
            state[:, _CONTEXT + PHRASE_BASE] = context[PHRASE_BASE]  # New clips' keywords may have moved it.
            if slot in new:
                start = len(prompting.prefix) - 1
                last = self._decoder.positions - 1 if prompting.wants_text else start + 1
                state[:, : start + 1] = prompting.prefix
                state[:, _POSITION:] = start, start, last, prompting.language_place or 0, 0, *context
                state[1:, _ENDED], numbers[:, -1] = 1, [0] + [-np.inf] * (beam - 1)
        self._state.copy_(self._host_state, non_blocking=True)
        self._numbers.copy_(self._host_numbers, non_blocking=True)
        self._run(self._detect, [(slot * beam, 0) for slot, clip in new.items() if clip.prompting.language_place])
        self._run(
            self._read,
            [(slot * beam, at) for slot, clip in new.items() for at in range(len(clip.prompting.prefix) - 1)],
        )
        return slots

    def advance(self, may_wait: bool) -> None:
        rows = [(slot * self._beam + place, 0) for slot in self._clips for place in range(self._beam)]
        self._steps.run(self._upload(rows, self._spare if self._graphs else 0), self._plan.steps_per_launch)
        self._taken += self._plan.steps_per_launch
        self._host_state.copy_(self._state, non_blocking=True)
        self._host_numbers.copy_(self._numbers, non_blocking=True)

    def look(self) -> dict[int, Decoded] | None:
        ended = {slot: texts for slot in self._clips if (texts := self._ended_texts(slot))}
        if not ended and self._taken < self._patience:
            return None
        self._taken = 0
        # All are queued before the first is waited for.
        liked = {text: self._affinity(self._clips[slot], text) for slot, texts in ended.items() for text in texts}
        return {slot: self._decoded(self._clips.pop(slot), texts, liked) for slot, texts in ended.items()}

    def _ended_texts(self, slot: int) -> list[_Text]:
        """Best first, or none while the slot goes on. Its lines are in the order of their scores."""
        first, state, scores = slot * self._beam, self._host_state.numpy(), self._host_numbers.numpy()[:, -1]
        lines = [line for line in range(first, first + self._beam) if line == first or scores[line] > -np.inf]
        texts = {line: state[line, state[line, _START] + 1 : state[line, _POSITION] + 1] for line in lines}
        best, has_ended = texts[first], state[first, _ENDED]
        is_due = has_ended or len(best) % LOOP_TOKENS < self._plan.steps_per_launch
        if is_due and (kept := before_loop(best)) is not None:
            return [_Text(first, kept, False)]
        if not has_ended or any(not state[it, _ENDED] and len(texts[it]) < len(best) + LOOP_TOKENS for it in lines):
            return []
        if best[-1] != self._vocabulary.end:  # There was no room for more, and the last token stands for the end.
            return [_Text(first, len(best) - 1, False)]
        whole = [
            it for it in lines if it == first or (texts[it][-1] == self._vocabulary.end and not before_loop(texts[it]))
        ]
        # By the token, or the shortest would win.
        return [
            _Text(it, len(texts[it]) - 1, True) for it in sorted(whole, key=lambda it: -scores[it] / len(texts[it]))
        ]

    def _affinity(self, clip: _Clip, text: _Text) -> torch.Tensor | None:
        """A token's line is the query that chose it. That of the text's end takes the frames after the last."""
        if not clip.prompting.wants_times or not text.tokens:
            return None
        start = len(clip.prompting.prefix) - 1
        return affinities(
            self._decoder.aligning_heads(text.line, slice(start - 1, start + text.tokens + 1), clip.frames)
        )[1:]

    def _decoded(self, clip: _Clip, texts: list[_Text], liked: dict[_Text, torch.Tensor | None]) -> Decoded:
        first, hypotheses = len(clip.prompting.prefix), []
        for text in texts:
            state, numbers, affinity = (
                self._host_state.numpy()[text.line],
                self._host_numbers.numpy()[text.line],
                liked[text],
            )
            starts = np.zeros(text.tokens + 1) if affinity is None else boundaries(affinity.cpu().numpy())
            fields = state[first:][: text.tokens], starts[:-1], np.diff(starts), numbers[first:][: text.tokens]
            hypotheses.append(
                Hypothesis(float(numbers[-1]) / (text.tokens + 1), np.stack(fields, 1).astype(np.float32))
            )
        ranked = hypotheses if self._beam > 1 else []
        return Decoded(hypotheses[0].tokens, tuple(state[:first].tolist()), texts[0].is_whole, ranked)

    def _upload(self, rows: list[tuple[int, int]], at_least: int) -> int:
        """Returns how many rows that makes."""
        rows = rows + [(self._spare, 0)] * (at_least - len(rows))
        self._rows[: len(rows)] = self._backend.upload(np.array(rows))
        return len(rows)

    def _run(self, work: Callable[[int], None], rows: list[tuple[int, int]]) -> None:
        for first in range(0, len(rows), _PREFIX_ROWS):
            count = self._upload(rows[first : first + _PREFIX_ROWS], _PREFIX_ROWS if self._graphs else 0)
            self._graphs.get(work, partial(work, count))()

    def _detect(self, rows: int) -> None:
        """With no prompt before it, which would pull towards its own language."""
        lines, positions = self._rows[:rows].T.contiguous()
        logits = self._decoder.logits(self._decoder(torch.full_like(lines, self._vocabulary.start), lines, positions))
        self._state[lines, self._state[lines, _LANGUAGE]] = (logits + self._vocabulary.bans[2]).argmax(1)

    def _read(self, rows: int) -> None:
        lines, positions = self._rows[:rows].T.contiguous()
        self._decoder(self._state[lines, positions], lines, positions)

    def _step(self, rows: int) -> None:
        lines, beam, end = self._rows[:rows, 0], self._beam, self._vocabulary.end
        state, numbers = self._state[lines], self._numbers[lines]
        is_going = state[:, _ENDED, None] == 0
        values, tokens = self._candidates(state, lines.where(is_going[:, 0], self._spare), is_going)
        totals = values + numbers[:, -1:]
        if not self._scorers.is_idle:
            scores, contexts = self._scorers.extend(state[:, _CONTEXT:], tokens)
            totals += torch.where(tokens == end, self._scorers.finish(state[:, _CONTEXT:])[:, None], scores) * is_going
        best, chosen = totals.view(rows // beam, -1).topk(beam)
        chosen = (chosen + torch.arange(0, totals.numel(), beam * totals.shape[1], device=lines.device)[:, None]).view(
            -1, 1
        )
        if beam > 1:
            parents = chosen[:, 0] // totals.shape[1]
            state, numbers, is_going = state[parents], numbers[parents], is_going[parents]
            self._decoder.inherit(lines, lines[parents])
        if not self._scorers.is_idle:
            state[:, _CONTEXT:] = contexts.flatten(0, 1)[chosen[:, 0]]
        positions, taken = state[:, _POSITION, None].add_(is_going).clone(), tokens.take(chosen)
        state.scatter_(1, positions, taken.where(is_going, state.gather(1, positions)))
        numbers.scatter_(1, positions, values.take(chosen).exp_())
        numbers[:, -1] = within_margin(best, self._guidance.margin).flatten()
        state[:, _ENDED, None] = (taken == end) | (positions >= state[:, _LAST, None]) | (numbers[:, -1:] == -torch.inf)
        self._state[lines], self._numbers[lines] = state, numbers

    def _candidates(
        self, state: torch.Tensor, lines: torch.Tensor, is_going: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Each line's likeliest tokens, after their logarithms. One that has ended has only its end, at no cost."""
        positions = state[:, _POSITION, None] * is_going
        logits = self._decoder.logits(self._decoder(state.gather(1, positions)[:, 0], lines, positions[:, 0]))
        logits = logits.add_(self._vocabulary.bans[(positions[:, 0] == state[:, _START]).long()]).log_softmax(1)
        count = self._beam if self._scorers.is_idle else max(self._guidance.candidates, self._beam)
        count = min(count, logits.shape[1])
        values, tokens = logits.max(1, keepdim=True) if count == 1 else logits.topk(count)
        return values.where(is_going, self._staying[:count]), tokens.where(is_going, self._vocabulary.end)
