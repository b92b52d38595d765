"""Beam search for a transducer, for all clips and hypotheses at once.

At each step every hypothesis takes one token or blank, at its own row. It always takes its likeliest
duration: otherwise a beam fills up with one text at slightly different times.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from earful.kernels.packing import MIN_CLIP_ROWS, Packing
from earful.kernels.plan import Plan
from earful.kernels.tokens import TOKEN_FIELDS
from earful.search.beams import Beams, ranked, trace_back
from earful.search.found import Found, Hypothesis
from earful.search.interface import Work
from earful.search.scorers import Scorers, Tables
from earful.search.steps import Steps
from earful.search.transducer import Prediction, Transducer

MOST_STEPS_PER_ROW = 4
"""It bounds the history. Speech has about one token in three rows."""


class BeamTdt:
    """Its guides and batches are those of `GreedyTdt`."""

    def __init__(self, transducer: Transducer, tables: Tables, plan: Plan) -> None:
        self._transducer, self._backend, self._plan, self._scorers = transducer, tables.backend, plan, Scorers(tables)
        self._steps = Steps(self._step, self._scorers)
        backend, guidance, (tokens, width) = tables.backend, tables.guidance, transducer.vocabulary.embedding.shape
        clips, beam, device = plan.max_rows // MIN_CLIP_ROWS, guidance.beam, backend.device
        self.room, self._candidates = plan.max_rows, min(guidance.candidates, tokens)
        self._clips = self._rows = self._rows_left = 0
        self.encoded = torch.zeros(plan.max_rows, width, dtype=backend.dtype, device=device)
        self._beams = Beams(self._scorers, clips, beam, guidance.margin, device)
        self._prediction = Prediction.empty(transducer, backend, clips * beam)
        self._emitted = torch.zeros(clips * beam, dtype=torch.int32, device=device)
        self._marks = torch.zeros(clips, beam, dtype=torch.long, device=device)
        """A hypothesis's row times `MOST_STEPS_PER_ROW`, plus the steps that it has stayed there."""
        self._by_clip = torch.zeros(5, clips, dtype=torch.long, device=device)
        self._firsts, self._ends, self._written, self._scripts, self._left = self._by_clip
        self._history = torch.zeros(plan.max_rows * MOST_STEPS_PER_ROW + 1, beam, 1 + TOKEN_FIELDS, device=device)
        """Its last line is for clips that have ended."""
        self._scores = torch.zeros(clips, beam, device=device)
        self._staying = torch.tensor([0.0] + [-torch.inf] * (self._candidates - 1), device=device)
        self._host = [backend.host_twin(each) for each in (self._by_clip, self._scores, self._history)]

    def capture(self, record: Callable[[Work], Work]) -> None:
        self._steps.capture(record, self._plan.slot_sizes)

    def begin(self, packing: Packing, lengths: Sequence[int], guides: Sequence[Any]) -> Sequence[int]:
        clips, upload = len(lengths), self._backend.upload
        self._clips, self._rows, self._rows_left = clips, packing.rows, packing.geometry.rows(max(lengths))
        scripts, keywords = zip(*guides, strict=True)
        first_rows, rows, *_ = packing.table[:clips].T
        self._by_clip.zero_()
        self._firsts[:clips], self._ends[:clips], self._scripts[:clips] = (
            first_rows,
            first_rows + rows,
            upload(np.array(scripts)),
        )
        self._written.copy_(self._firsts * MOST_STEPS_PER_ROW)
        self._marks.copy_(self._written[:, None])
        self._beams.begin(upload(self._scorers.load(keywords)))
        self._prediction.begin(self._transducer.vocabulary, clips * self._beams.width)
        self._emitted.fill_(1)
        return range(clips)

    def advance(self, may_wait: bool) -> None:
        clips, lines = self._clips, self._rows * MOST_STEPS_PER_ROW
        self._steps.run(self._plan.slots_for(clips), self._plan.steps_for(self._rows_left, at_least=4))
        left = self._ends[:clips, None] - self._marks[:clips] // MOST_STEPS_PER_ROW
        self._left[:clips] = left.mul_(self._beams.scores[:clips] > -torch.inf).amax(1)
        self._scores[:clips] = self._beams.final_scores(clips)
        for host, tensor in zip(self._host, (self._by_clip, self._scores, self._history[:lines]), strict=True):
            host[: len(tensor)].copy_(tensor, non_blocking=True)

    def look(self) -> dict[int, Found] | None:
        by_clip, scores, history = (each.numpy() for each in self._host)
        first_rows, _, written, _, left = by_clip[:, : self._clips]
        self._rows_left = int(left.max())
        if self._rows_left > 0:
            return None
        firsts, found = first_rows * MOST_STEPS_PER_ROW, {}
        paths = trace_back(history[: self._rows * MOST_STEPS_PER_ROW], firsts, written - firsts, self._candidates)
        for slot, (first, after) in enumerate(zip(firsts.tolist(), written.tolist(), strict=True)):
            steps, blank = paths[first:after, :, 1:], self._transducer.vocabulary.blank
            steps[:, :, 1] -= first_rows[slot]
            each = [
                Hypothesis(float(scores[slot, at]), steps[steps[:, at, 0] != blank, at]) for at in ranked(scores[slot])
            ]
            found[slot] = Found.of(each)
        return found

    def _step(self, clips: int) -> None:
        vocabulary, beam, marks = self._transducer.vocabulary, self._beams.width, self._marks[:clips]
        rows, ends, blank = marks // MOST_STEPS_PER_ROW, self._ends[:clips, None], vocabulary.blank
        is_going = (rows < ends) & (self._beams.scores[:clips] > -torch.inf)
        current = self.encoded.index_select(0, torch.minimum(rows, ends - 1).clamp_min_(0).flatten())
        logits = self._prediction.logits(self._transducer, self._backend, current, self._emitted[: clips * beam])
        logits = logits.view(clips, beam, -1)
        durations = vocabulary.durations[logits[:, :, len(vocabulary.embedding) :].argmax(2)]
        values, tokens = (
            vocabulary.allowed_only(logits, self._scripts[:clips, None]).log_softmax(2).topk(self._candidates)
        )
        values, tokens = values.where(is_going[:, :, None], self._staying), tokens.where(is_going[:, :, None], blank)
        moved = torch.minimum(rows + durations.clamp_min(1), ends).mul_(MOST_STEPS_PER_ROW)[:, :, None]
        # A token of no duration counts up the mark, which after a few of them reaches the next row.
        next_marks = torch.where((tokens != blank) & (durations == 0)[:, :, None], marks[:, :, None] + 1, moved)
        chosen = self._beams.step(values, tokens, next_marks)
        parents, taken = chosen // self._candidates, tokens.flatten(1).gather(1, chosen)
        record = (
            chosen,
            taken,
            rows.gather(1, parents),
            durations.gather(1, parents),
            values.flatten(1).gather(1, chosen).exp_(),
        )
        has_stepped, written = is_going.any(1), self._written[:clips]
        self._history[written.where(has_stepped, len(self._history) - 1)] = torch.stack(
            [it.float() for it in record], 2
        )
        written += has_stepped
        torch.gather(next_marks.flatten(1), 1, chosen, out=marks)
        self._inherit((parents + beam * torch.arange(clips, device=parents.device)[:, None]).flatten(), taken.flatten())

    def _inherit(self, parents: torch.Tensor, tokens: torch.Tensor) -> None:
        (states, cells), vocabulary, rows = self._prediction, self._transducer.vocabulary, len(parents)
        states[:rows], cells[:, :rows] = states.index_select(0, parents), cells.index_select(1, parents)
        states[:rows, 0] = vocabulary.embedding.index_select(0, tokens)
        self._emitted[:rows] = tokens != vocabulary.blank
