"""Prefix beam search for CTC, for the parts of many clips at once.

All take their steps together, longest first, so that those which have ended drop off the batch's end.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from earful.kernels.packing import MIN_CLIP_ROWS
from earful.kernels.plan import sizes_up_to
from earful.search.beams import Beams, ranked, trace_back
from earful.search.ctc_frames import Floats, Frames, Numbers, Part
from earful.search.found import Found, Hypothesis, best_choices
from earful.search.interface import Work
from earful.search.scorers import Scorers, Tables
from earful.search.steps import Steps

_LEAST_WIDTH = 4
"""A word's score comes only after its last letter, so scorers are no use with a single hypothesis."""


class _Running(NamedTuple):
    slot: int
    part: Part

    @property
    def steps(self) -> int:
        return self.part.after - self.part.lead_in


class BeamCtc:
    def __init__(self, tables: Tables, blank: int, candidates: int, most_rows: int) -> None:
        guidance, self._backend, self._scorers = tables.guidance, tables.backend, Scorers(tables)
        self._guidance, self._blank, self._candidates = guidance, blank, candidates
        self._steps, self._sizes = Steps(self._step, self._scorers), sizes_up_to(most_rows // MIN_CLIP_ROWS, 8, 3)
        texts, model = [token.decode(errors="ignore") for token in guidance.letters.of_token], guidance.language_model
        self._is_space, self._is_letter = np.array([(text == " ", text.isalpha()) for text in texts]).T
        self._context_words = model.grammar.order - 1 if model else 0
        parts, lines, device = self._sizes[-1], 2 * most_rows + 1, tables.backend.device
        width = guidance.beam if guidance.beam > 1 else _LEAST_WIDTH
        self._beams = Beams(self._scorers, parts, width, guidance.margin, device)
        self._last_labels = torch.zeros(parts, width, dtype=torch.long, device=device)
        self._lines, self._ends = torch.zeros(2, parts, dtype=torch.long, device=device)
        # The last line of each is for parts that have ended.
        self._tokens = torch.full((lines, 2, candidates), blank, device=device)
        self._values = torch.tensor([0.0] + [-torch.inf] * (candidates - 1), device=device).repeat(lines, 1)
        self._history = torch.zeros(lines, width + 1, device=device)
        """Each hypothesis's choice, and then the best score."""
        self._host_history = self._backend.host_twin(self._history)
        self._host_scores = self._backend.host_twin(self._beams.scores.clone())
        self._frames: dict[int, Frames] = {}
        self._running: list[_Running] = []

    @property
    def is_running(self) -> bool:
        return bool(self._running)

    def capture(self, record: Callable[[Work], Work]) -> None:
        self._steps.capture(record, self._sizes)

    def run(self, clips: Mapping[int, tuple[Frames, Any]]) -> None:
        """Queue the whole search for these clips, each with its keywords. A phrase could lie across any cut."""
        self._frames, upload = {slot: frames for slot, (frames, _) in clips.items()}, self._backend.upload
        self._running = running = [
            _Running(slot, part)
            for slot, (frames, keywords) in clips.items()
            for part in (
                frames.whole() if keywords else frames.parts(self._is_space, self._is_letter, self._context_words)
            )
        ]
        running.sort(key=lambda each: -each.steps)
        counts = np.array([each.steps for each in running])
        lines, ends = int(counts.sum()), counts.cumsum()
        *labels, scores = (
            np.concatenate([self._frames[slot].choices[field][part.lead_in : part.after] for slot, part in running])
            for field in range(3)
        )
        self._tokens[:lines], self._values[:lines] = upload(np.stack(labels, 1)), upload(scores)
        self._lines.zero_()[: len(ends)], self._ends.zero_()[: len(ends)] = upload(ends - counts), upload(ends)
        self._last_labels.fill_(self._blank)
        self._beams.begin(upload(self._scorers.load([clips[slot][1] for slot, _ in running])))
        steps, widest = np.arange(lines) - np.repeat(ends - counts, counts), np.zeros(counts[0], np.intp)
        np.maximum.at(widest, steps, np.count_nonzero(scores > -np.inf, 1))
        for going, candidates in zip(np.bincount(steps).tolist(), widest.tolist(), strict=True):
            if self._steps.are_captured:
                self._steps.run(next(size for size in self._sizes if size >= going), 1)
            else:
                self._step(going, candidates)
        self._host_history[:lines].copy_(self._history[:lines], non_blocking=True)
        self._host_scores[: len(ends)].copy_(self._beams.final_scores(len(ends)), non_blocking=True)

    def results(self) -> dict[int, Found]:
        running, self._running = self._running, []
        counts = np.array([each.steps for each in running])
        history, firsts = self._host_history.numpy()[: counts.sum()], counts.cumsum() - counts
        taken = trace_back(history[:, :-1, None], firsts, counts, self._candidates)[:, :, 0].astype(np.intp)
        taken %= self._candidates
        found: dict[int, dict[Part, tuple[Floats, Numbers]]] = {slot: {} for slot in self._frames}
        for (slot, part), line, scores in zip(running, firsts.tolist(), self._host_scores.numpy(), strict=False):
            places, own = ranked(scores)[: self._guidance.beam], line + part.first - part.lead_in
            lead_in = history[own - 1, -1] if part.first else 0
            found[slot][part] = scores[places] - lead_in, taken[own : own + part.after - part.first, places].T
        return {slot: self._joined(slot, [parts[it] for it in sorted(parts)]) for slot, parts in found.items()}

    def _joined(self, slot: int, parts: list[tuple[Floats, Numbers]]) -> Found:
        """From each part's scores and paths."""
        best = best_choices([scores.tolist() for scores, _ in parts], self._guidance.beam)
        scores, choices = zip(*(it for it in best if it[0] >= best[0][0] - self._guidance.margin), strict=True)
        paths = [each[[choice.get(number, 0) for choice in choices]] for number, (_, each) in enumerate(parts)]
        texts = self._frames[slot].texts(np.concatenate(paths, 1))
        return Found.of(list(map(Hypothesis, scores, texts))) if self._guidance.beam > 1 else Found(texts[0])

    def _step(self, parts: int, candidates: int | None = None) -> None:
        """Outside a graph it takes only the `candidates` that some part has."""
        lines, last_labels = self._lines[:parts], self._last_labels[:parts]
        at = lines.where(lines < self._ends[:parts], len(self._history) - 1)
        labels, marks = self._tokens.index_select(0, at)[:, :, None, :candidates].unbind(1)
        added = labels.masked_fill(labels == last_labels[:, :, None], self._blank)
        chosen = self._beams.step(self._values.index_select(0, at)[:, None, :candidates], added, marks)
        taken = chosen % added.shape[2]
        torch.gather(marks[:, 0], 1, taken, out=last_labels)
        taken.add_(chosen // added.shape[2], alpha=self._candidates)
        self._history.index_copy_(0, at, torch.cat([taken.float(), self._beams.scores[:parts, :1]], 1))
        lines += 1
