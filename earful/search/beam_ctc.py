"""Prefix beam search for CTC, for the parts of many clips at once.

All take their steps together, longest first, so that those which have ended drop off the batch's end.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from earful.kernels.packing import MIN_CLIP_ROWS
from earful.kernels.plan import size_for, sizes_up_to
from earful.search.beams import Beams, ranked, trace_back
from earful.search.ctc_frames import Clip, Floats, Frames, Numbers, Parts
from earful.search.found import Found, Hypothesis, best_choices
from earful.search.interface import Work
from earful.search.scorers import Scorers, Tables
from earful.search.steps import Steps

_LEAST_WIDTH = 4
"""A word's score comes only after its last letter, so scorers are no use with a single hypothesis."""


class BeamCtc:
    def __init__(self, tables: Tables, blank: int, candidates: int, most_rows: int) -> None:
        guidance, self._backend, self._scorers = tables.guidance, tables.backend, Scorers(tables)
        self._guidance, self._blank, self._candidates = guidance, blank, candidates
        self._steps = Steps(self._step, self._scorers)
        self._sizes = sizes_up_to(2 * most_rows // MIN_CLIP_ROWS + 1, 8, 3)
        self._context_words = guidance.language_model.grammar.order - 1 if guidance.language_model else 0
        parts, device = self._sizes[-1], tables.backend.device
        lines, width = 2 * most_rows + parts, guidance.beam if guidance.beam > 1 else _LEAST_WIDTH
        self._beams = Beams(self._scorers, parts, width, guidance.margin, device)
        self._last_labels = torch.zeros(parts, width, dtype=torch.long, device=device)
        self._lines, self._ends = torch.zeros(2, parts, dtype=torch.long, device=device)
        # The fields of `Choices`, side by side. The last line is for parts that have ended.
        self._values = torch.tensor([0.0] + [-torch.inf] * (candidates - 1), device=device).repeat(lines, 1)
        self._numbers = torch.tensor([blank] * 2 * candidates + [1, 0, 0], device=device).repeat(lines, 1)
        self._history = torch.zeros(lines, width, dtype=torch.int32, device=device)
        self._host_history = self._backend.host_twin(self._history)
        self._host_scores = self._backend.host_twin(self._beams.scores.clone())
        self._running: tuple[int, Frames, Parts] | None = None

    def capture(self, record: Callable[[Work], Work]) -> None:
        self._steps.capture(record, self._sizes)

    def run(self, clips: Sequence[Clip]) -> None:
        """Queue the whole search for these clips."""
        frames, upload = Frames(clips, self._guidance.letters, self._guidance.margin, self._blank), self._backend.upload
        parts = frames.parts(self._context_words)
        order = np.argsort(parts.firsts - parts.ends, kind="stable")
        parts = Parts(*(field[order] for field in parts))
        self._running = len(clips), frames, parts
        if not len(order):
            return
        counts = parts.ends - parts.firsts
        lines, ends = int(counts.sum()), counts.cumsum()
        turns = np.arange(lines) - np.repeat(ends - counts, counts)
        steps, (scores, *labels, runs) = turns + np.repeat(parts.firsts, counts), frames.choices
        self._values[:lines] = upload(scores := scores[steps])
        self._numbers[:lines] = upload(np.column_stack([*labels, *runs])[steps])
        self._lines.zero_()[: len(ends)], self._ends.zero_()[: len(ends)] = upload(ends - counts), upload(ends)
        self._last_labels.fill_(self._blank)
        self._beams.begin(upload(self._scorers.load([clips[clip].keywords for clip in parts.clips.tolist()])))
        widest = np.ones(counts[0], np.intp)
        np.maximum.at(widest, turns, np.count_nonzero(scores > -np.inf, 1))
        for going, candidates in zip(np.bincount(turns).tolist(), widest.tolist(), strict=True):
            if self._steps.are_captured:
                self._steps.run(size_for(self._sizes, going), 1)
            else:
                self._step(going, self._beams.most_held(going), candidates)
        self._host_history[:lines].copy_(self._history[:lines], non_blocking=True)
        self._host_scores[: len(ends)].copy_(self._beams.final_scores(len(ends)), non_blocking=True)

    def results(self) -> list[Found]:
        """Of the clips that were last run, once the device has finished, and none after that."""
        if not self._running:
            return []
        (clips, frames, parts), self._running = self._running, None
        counts, scores = parts.ends - parts.firsts, self._host_scores.numpy()
        history, lines = self._host_history.numpy()[: counts.sum(), :, None], counts.cumsum() - counts
        taken = trace_back(history, lines, counts, self._candidates)[:, :, 0] % self._candidates
        found: list[list[tuple[Floats, int, Numbers]]] = [[] for _ in range(clips)]
        for own, clip, first, line, count in zip(scores, parts.clips, parts.firsts, lines, counts, strict=False):
            places = ranked(own)[: self._guidance.beam]
            found[clip].append((own[places], first, taken[line : line + count, places].T))
        return [self._joined(frames, clip, each) for clip, each in enumerate(found)]

    def _joined(self, frames: Frames, clip: int, parts: list[tuple[Floats, int, Numbers]]) -> Found:
        """From each part's scores, first step and paths."""
        scores, choices = best_choices([part[0] for part in parts], self._guidance.beam, self._guidance.margin)
        paths = [(first, each[chosen]) for (_, first, each), chosen in zip(parts, choices.T, strict=True)]
        texts = frames.texts(clip, len(scores), paths)
        return Found.of(list(map(Hypothesis, scores, texts))) if self._guidance.beam > 1 else Found(texts[0])

    def _step(self, parts: int, held: int | None = None, candidates: int | None = None) -> None:
        """Outside a graph it takes only as many hypotheses and candidates as some part has."""
        lines, all_candidates = self._lines[:parts], self._candidates
        at = lines.where(lines < self._ends[:parts], len(self._history) - 1)
        labels, marks, runs = self._numbers.index_select(0, at)[:, None].tensor_split([all_candidates, -3], 2)
        labels, marks = labels[..., :candidates], marks[..., :candidates]
        added = labels.masked_fill(labels == self._last_labels[:parts, :held, None], self._blank)
        values = self._values.index_select(0, at)[:, None, :candidates]
        chosen = self._beams.step(values, added, marks, runs.permute(2, 0, 1)[..., None])
        taken, kept = chosen % added.shape[2], chosen.shape[1]
        self._last_labels[:parts, :kept] = marks[:, 0].gather(1, taken)
        self._history[at, :kept] = taken.add_(chosen // added.shape[2], alpha=all_candidates).int()
        lines += 1
