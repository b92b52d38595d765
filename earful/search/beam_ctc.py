"""Prefix beam search for CTC, for many clips at once.

Most frames leave no choice, and those that repeat the one before are passed over. All clips take their
remaining frames in step, longest first, so that those which have ended drop off the batch's end.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch

from earful.kernels.packing import MIN_CLIP_ROWS
from earful.kernels.plan import Plan, sizes_up_to
from earful.kernels.tokens import NO_TOKENS, Tokens
from earful.search.beams import Beams, ranked, trace_back
from earful.search.found import Found, Hypothesis
from earful.search.interface import Work
from earful.search.scorers import Scorers, Tables
from earful.search.steps import Steps

Floats = npt.NDArray[np.float32]

_LEAST_WIDTH = 4
"""A word's score comes only after its last letter, so scorers are no use with a single hypothesis."""


class Frames(NamedTuple):
    """A clip's steps. The last is a certain blank, after which hypotheses with one text are one."""

    tokens: Floats  # [steps, candidates]
    values: Floats
    bounds: npt.NDArray[np.int64]  # [steps + 1]: their rows


def collapse(labels: Floats, values: Floats, bounds: npt.NDArray[np.int64], blank: int) -> Tokens:
    """A path's tokens: repeats merged, and blanks dropped."""
    if not len(labels):
        return NO_TOKENS
    starts = np.flatnonzero(np.concatenate([[True], labels[1:] != labels[:-1]]))
    rows = bounds[np.append(starts, len(labels))]
    fields = labels[starts], rows[:-1], rows[1:] - rows[:-1], np.exp(np.maximum.reduceat(values, starts))
    return np.array(fields, np.float32).T.compress(fields[0] != blank, 0)


class BeamCtc:
    def __init__(self, tables: Tables, blank: int, candidates: int, most_rows: int, plan: Plan) -> None:
        guidance, self._backend, self._scorers = tables.guidance, tables.backend, Scorers(tables)
        self._blank, self._candidates, self._margin, self._is_ranked = (
            blank,
            candidates,
            guidance.margin,
            guidance.beam > 1,
        )
        self._steps = Steps(self._step, self._scorers)
        clips, width, device = (
            most_rows // MIN_CLIP_ROWS,
            guidance.beam if self._is_ranked else _LEAST_WIDTH,
            tables.backend.device,
        )
        self._sizes = sizes_up_to(clips, 8, 3)
        clips = self._sizes[-1]
        self._beams = Beams(self._scorers, clips, width, guidance.margin, device)
        self._last_labels = torch.zeros(clips, width, dtype=torch.long, device=device)
        self._lines, self._ends = torch.zeros(2, clips, dtype=torch.long, device=device)
        # The last line of each is for clips that have ended.
        self._tokens = torch.full((most_rows + 1, candidates), blank, device=device)
        self._values = torch.tensor([0.0] + [-torch.inf] * (candidates - 1), device=device).repeat(most_rows + 1, 1)
        self._history = torch.zeros(most_rows + 1, width, device=device)
        self._host_history, self._host_scores = map(
            self._backend.host_twin, (self._history, self._beams.scores.clone())
        )
        self._running: dict[int, Frames] = {}

    @property
    def is_running(self) -> bool:
        return bool(self._running)

    def capture(self, record: Callable[[Work], Work]) -> None:
        self._steps.capture(record, self._sizes)

    def frames_of(self, tokens: Floats, values: Floats, has_keywords: bool) -> Frames:
        """From each row's likeliest tokens, best first. Keywords may make up for more than a language model does."""
        values = np.where(values >= values[:, :1] - self._margin * (1 if has_keywords else 0.7), values, -np.inf)
        is_certain = values[:, 1] == -np.inf
        repeats = is_certain[1:] & is_certain[:-1] & (tokens[1:, 0] == tokens[:-1, 0])
        rows = np.flatnonzero(np.concatenate([[True], ~repeats])[: len(tokens)])
        last = np.full((2, 1, self._candidates), [[[self._blank]], [[-np.inf]]], np.float32)
        last[1, 0, 0] = 0
        steps = np.concatenate([np.stack([tokens[rows], values[rows]]), last], 1)
        return Frames(steps[0], steps[1], np.append(rows, [len(tokens)] * 2))

    def run(self, clips: Mapping[int, tuple[Frames, Any]]) -> None:
        """Queue the whole search for these clips, each with its keywords."""
        slots, upload = sorted(clips, key=lambda slot: -len(clips[slot][0].tokens)), self._backend.upload
        self._running = {slot: clips[slot][0] for slot in slots}
        counts = np.array([len(frames.tokens) for frames in self._running.values()])
        lines, ends = int(counts.sum()), counts.cumsum()
        self._tokens[:lines] = upload(np.concatenate([frames.tokens for frames in self._running.values()]))
        self._values[:lines] = upload(np.concatenate([frames.values for frames in self._running.values()]))
        self._lines.zero_()[: len(slots)], self._ends.zero_()[: len(slots)] = upload(ends - counts), upload(ends)
        self._last_labels.fill_(self._blank)
        self._beams.begin(upload(self._scorers.load([clips[slot][1] for slot in slots])))
        for going, steps in zip(range(len(slots), 0, -1), np.diff(counts[::-1], prepend=0).tolist(), strict=True):
            self._steps.run(next(it for it in self._sizes if it >= going) if self._steps.are_captured else going, steps)
        self._host_history[:lines].copy_(self._history[:lines], non_blocking=True)
        self._host_scores[: len(slots)].copy_(self._beams.final_scores(len(slots)), non_blocking=True)

    def results(self) -> dict[int, Found]:
        running, self._running, found = self._running, {}, {}
        counts = np.array([len(frames.tokens) for frames in running.values()])
        firsts = counts.cumsum() - counts
        paths = trace_back(self._host_history.numpy()[: counts.sum(), :, None], firsts, counts, self._candidates)
        for (slot, frames), first, scores in zip(running.items(), firsts, self._host_scores.numpy(), strict=False):
            steps, hypotheses = np.arange(len(frames.tokens)), []
            for place in ranked(scores)[: None if self._is_ranked else 1]:
                taken = steps, paths[first + steps, place, 0].astype(np.intp) % self._candidates
                tokens = collapse(frames.tokens[taken], frames.values[taken], frames.bounds, self._blank)
                hypotheses.append(Hypothesis(float(scores[place]), tokens))
            found[slot] = Found.of(hypotheses) if self._is_ranked else Found(hypotheses[0].tokens)
        return found

    def _step(self, clips: int) -> None:
        lines, last_labels = self._lines[:clips], self._last_labels[:clips]
        at = lines.where(lines < self._ends[:clips], len(self._history) - 1)
        labels, values = self._tokens.index_select(0, at), self._values.index_select(0, at)
        added = labels[:, None].masked_fill(labels[:, None] == last_labels[:, :, None], self._blank)
        chosen = self._beams.step(values[:, None], added, labels[:, None])
        torch.gather(labels, 1, chosen % self._candidates, out=last_labels)
        self._history.index_copy_(0, at, chosen.float())
        lines += 1
