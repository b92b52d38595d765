"""Prefix beam search for CTC, for many clips at once.

All clips take their steps together, longest first, so that those which have ended drop off the batch's end.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from earful.kernels.packing import MIN_CLIP_ROWS
from earful.kernels.plan import Plan, sizes_up_to
from earful.search.beams import Beams, ranked, trace_back
from earful.search.ctc_frames import Frames
from earful.search.found import Found, Hypothesis
from earful.search.interface import Work
from earful.search.scorers import Scorers, Tables
from earful.search.steps import Steps

_LEAST_WIDTH = 4
"""A word's score comes only after its last letter, so scorers are no use with a single hypothesis."""


class BeamCtc:
    def __init__(self, tables: Tables, blank: int, candidates: int, most_rows: int, plan: Plan) -> None:
        guidance, self._backend, self._scorers = tables.guidance, tables.backend, Scorers(tables)
        self._blank, self._candidates, self._is_ranked = blank, candidates, guidance.beam > 1
        self._steps = Steps(self._step, self._scorers)
        clips, device = most_rows // MIN_CLIP_ROWS, tables.backend.device
        width = guidance.beam if self._is_ranked else _LEAST_WIDTH
        self._sizes = sizes_up_to(clips, 8, 3)
        clips = self._sizes[-1]
        self._beams = Beams(self._scorers, clips, width, guidance.margin, device)
        self._last_labels = torch.zeros(clips, width, dtype=torch.long, device=device)
        self._lines, self._ends = torch.zeros(2, clips, dtype=torch.long, device=device)
        # The last line of each is for clips that have ended.
        self._tokens = torch.full((most_rows + 1, 2, candidates), blank, device=device)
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

    def run(self, clips: Mapping[int, tuple[Frames, Any]]) -> None:
        """Queue the whole search for these clips, each with its keywords."""
        slots, upload = sorted(clips, key=lambda slot: -len(clips[slot][0])), self._backend.upload
        self._running = {slot: clips[slot][0] for slot in slots}
        counts = np.array(list(map(len, self._running.values())))
        lines, ends = int(counts.sum()), counts.cumsum()
        *labels, scores = map(np.concatenate, zip(*(frames.choices for frames in self._running.values()), strict=True))
        self._tokens[:lines], self._values[:lines] = upload(np.stack(labels, 1)), upload(scores)
        self._lines.zero_()[: len(slots)], self._ends.zero_()[: len(slots)] = upload(ends - counts), upload(ends)
        self._last_labels.fill_(self._blank)
        self._beams.begin(upload(self._scorers.load([clips[slot][1] for slot in slots])))
        steps, widest = np.arange(lines) - np.repeat(ends - counts, counts), np.zeros(counts[0], np.intp)
        np.maximum.at(widest, steps, np.count_nonzero(scores > -np.inf, 1))
        for going, candidates in zip(np.bincount(steps).tolist(), widest.tolist(), strict=True):
            if self._steps.are_captured:
                self._steps.run(next(size for size in self._sizes if size >= going), 1)
            else:
                self._step(going, candidates)
        self._host_history[:lines].copy_(self._history[:lines], non_blocking=True)
        self._host_scores[: len(slots)].copy_(self._beams.final_scores(len(slots)), non_blocking=True)

    def results(self) -> dict[int, Found]:
        running, self._running, found = self._running, {}, {}
        counts = np.array(list(map(len, running.values())))
        firsts = counts.cumsum() - counts
        paths = trace_back(self._host_history.numpy()[: counts.sum(), :, None], firsts, counts, self._candidates)
        taken = paths[:, :, 0].astype(np.intp) % self._candidates
        for (slot, frames), first, scores in zip(running.items(), firsts, self._host_scores.numpy(), strict=False):
            places = ranked(scores)[: None if self._is_ranked else 1]
            texts = frames.texts(taken[first : first + len(frames), places].T)
            hypotheses = list(map(Hypothesis, scores[places].tolist(), texts))
            found[slot] = Found.of(hypotheses) if self._is_ranked else Found(texts[0])
        return found

    def _step(self, clips: int, candidates: int | None = None) -> None:
        """Outside a graph it takes only the `candidates` that some clip has."""
        lines, last_labels = self._lines[:clips], self._last_labels[:clips]
        at = lines.where(lines < self._ends[:clips], len(self._history) - 1)
        labels, marks = self._tokens.index_select(0, at)[:, :, None, :candidates].unbind(1)
        added = labels.masked_fill(labels == last_labels[:, :, None], self._blank)
        chosen = self._beams.step(self._values.index_select(0, at)[:, None, :candidates], added, marks)
        taken = chosen % added.shape[2]
        torch.gather(marks[:, 0], 1, taken, out=last_labels)
        self._history.index_copy_(0, at, taken.add_(chosen // added.shape[2], alpha=self._candidates).float())
        lines += 1
