"""What beam searches over frames share: scoring, merging and pruning hypotheses, and tracing them back.

A step costs the same however long the texts are. A hypothesis is a hash of its letters, and the choices
that made it are written down once and read at the end.
"""

from typing import Any

import numpy as np
import numpy.typing as npt
import torch
import torch.nn.functional as F
from torch import Tensor

from earful.search.scorers import CONTEXT_FIELDS, Scorers
from earful.search.word_hashes import Spelling

_HASH_FACTOR, _MARK_FACTOR = 0x5851F42D4C957F2D, 0x2545F4914F6CDD1D


class Beams:
    def __init__(self, scorers: Scorers, clips: int, width: int, margin: float, device: torch.device) -> None:
        self._scorers, self.width, self._margin = scorers, width, margin
        self.scores = torch.full((clips, width), -torch.inf, device=device)
        """Best first. A place that holds no hypothesis has minus infinity."""
        self._hashes = torch.zeros(clips, width, dtype=torch.long, device=device)
        self._contexts = torch.zeros(clips, width, CONTEXT_FIELDS, dtype=torch.long, device=device)

    def begin(self, contexts: Tensor) -> None:
        self.scores.fill_(-torch.inf)[: len(contexts), 0] = 0
        self._hashes.zero_()
        self._contexts.zero_()[: len(contexts)] = contexts[:, None]

    def most_held(self, clips: int) -> int:
        """The hypotheses of the clip that has the most. It reads the device."""
        return max(int((self.scores[:clips].amax(0) > -torch.inf).sum()), 1)

    def step(self, log_probabilities: Tensor, tokens: Tensor, marks: Tensor, runs: Tensor | None = None) -> Tensor:
        """Keep the best of [clips, hypotheses, candidates] ways to go on, and return their places among those.

        `tokens` is the blank where none is added. Ways with the same letters and the same mark add up, and the
        likeliest stands for them all: a beam is not spent on capitals and commas.
        `runs` is [3, clips, 1, 1]: the `Spelling` of letters that follow whichever token is taken.
        """
        (clips, held, _), units = tokens.shape, self._scorers.units.take(tokens)
        totals, hashes = self.scores[:clips, :held, None] + log_probabilities, self._hashes[:clips, :held, None]
        hashes = torch.where(units == 0, hashes, (hashes + units).mul_(_HASH_FACTOR))
        if runs is not None:
            hashes = torch.addcmul(runs[1], hashes, runs[0])
        if not self._scorers.is_idle:
            by_row = None if runs is None else Spelling(*runs.expand(-1, -1, held, -1).flatten(1, 2))
            scores, contexts = self._scorers.extend(
                self._contexts[:clips, :held].flatten(0, 1), tokens.flatten(0, 1), by_row
            )
            totals += scores.view_as(totals)
        keys = torch.add(hashes, marks, alpha=_MARK_FACTOR).flatten(1)
        best, chosen = _best_distinct(totals.flatten(1), keys, kept := min(self.width, keys.shape[1]))
        self.scores[:clips, :kept] = within_margin(best, self._margin)
        self._hashes[:clips, :kept] = hashes.flatten(1).gather(1, chosen)
        if not self._scorers.is_idle:
            places = chosen[:, :, None].expand(-1, -1, CONTEXT_FIELDS)
            self._contexts[:clips, :kept] = contexts.view(clips, -1, CONTEXT_FIELDS).gather(1, places)
        return chosen

    def final_scores(self, clips: int) -> Tensor:
        return self.scores[:clips] + self._scorers.finish(self._contexts[:clips].flatten(0, 1)).view(clips, -1)


def within_margin(scores: Tensor, margin: float) -> Tensor:
    """Of rows that have their best first."""
    return scores.masked_fill_(scores < scores[:, :1] - margin, -torch.inf)


def _best_distinct(totals: Tensor, keys: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Each key's likeliest way stands for all of its ways."""
    totals, places = totals.topk(min(2 * width, totals.shape[1]))
    keys, order = keys.gather(1, places).sort(stable=True, dim=1)
    peak = totals[:, :1].clamp_min(-1e30)
    # In double precision, so that the order of a GPU's additions does not show.
    shares = (totals - peak).gather(1, order).double().exp_()
    is_new = F.pad(keys[:, 1:] != keys[:, :-1], (1, 0), value=True)
    groups = is_new.cumsum(1).sub_(1)
    sums = torch.zeros_like(shares).scatter_add_(1, groups, shares).gather(1, groups).mul_(is_new)
    sums, kept = sums.topk(width)
    return sums.log_().float().add_(peak), places.gather(1, order.gather(1, kept))


def trace_back(
    history: npt.NDArray[Any], firsts: npt.NDArray[np.int64], steps: npt.NDArray[np.int64], candidates: int
) -> npt.NDArray[Any]:
    """From each step's beam to each final hypothesis's own steps, for clips that have consecutive lines.

    `history` is [lines, width, fields], and its first field is what `Beams.step` returned.
    """
    order = np.argsort(-steps, kind="stable")
    lasts, paths = (firsts + steps - 1)[order], np.empty_like(history)
    places = np.tile(np.arange(history.shape[1]), (len(order), 1))
    for back, clips in enumerate(np.searchsorted(-steps[order], -np.arange(steps.max(initial=0))).tolist()):
        lines = lasts[:clips] - back
        paths[lines] = taken = history[lines[:, None], places[:clips]]
        places[:clips] = taken[:, :, 0] // candidates
    return paths


def ranked(scores: npt.NDArray[np.float32]) -> list[int]:
    """The places of one clip's hypotheses, best first. The first is there even if nothing has a score."""
    order: list[int] = np.argsort(-scores, kind="stable").tolist()
    return order[: max(int(np.count_nonzero(scores > -np.inf)), 1)]
