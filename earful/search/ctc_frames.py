"""A CTC model's frames as the steps of a beam search, and a path through them as tokens.

Most frames offer no choice, or only one of where a letter starts or ends. Those are settled beforehand, and
settled letters go along with the step before them. So a search takes a step for each word and each open frame.
After a few words that are wholly settled, all hypotheses go on alike. Only the parts between such places are
searched, side by side.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from earful.kernels.packing import MIN_CLIP_ROWS
from earful.kernels.tokens import NO_TOKENS, Tokens
from earful.search.letters import Letters
from earful.search.word_hashes import Spelling, joined

Floats = npt.NDArray[np.float32]
Numbers = npt.NDArray[np.intp]
Flags = npt.NDArray[np.bool_]

_MODELS_REACH = 0.5
"""The share of the margin that a language model can make up for in one frame. Keywords may make up for all."""


def collapse(labels: Floats, values: Floats, bounds: Numbers, blank: int) -> Tokens:
    """A path's tokens: repeats merged, and blanks dropped."""
    if not len(labels):
        return NO_TOKENS
    starts = np.flatnonzero(np.concatenate([[True], labels[1:] != labels[:-1]]))
    rows = bounds[np.append(starts, len(labels))]
    fields = labels[starts], rows[:-1], rows[1:] - rows[:-1], np.exp(np.maximum.reduceat(values, starts))
    return np.array(fields, np.float32).T.compress(fields[0] != blank, 0)


class Clip(NamedTuple):
    tokens: Floats
    """[rows, candidates], best first."""
    values: Floats
    """Their logarithms."""
    keywords: Any


class Choices(NamedTuple):
    """The first three are [steps, candidates]."""

    scores: Floats
    tokens: Numbers
    last_labels: Numbers
    """What a token of the next step must differ from, to be a new one."""
    runs: Spelling[Any]
    """The settled letters that follow each step's token."""


class Parts(NamedTuple):
    """Stretches of steps that are searched by themselves. Each starts with enough settled words for the scorers."""

    clips: Numbers
    firsts: Numbers
    ends: Numbers


class Frames:
    """Of several clips, end to end. A phrase could lie across any run or cut, so a clip with keywords has none."""

    def __init__(self, clips: Sequence[Clip], letters: Letters, margin: float, blank: int) -> None:
        tokens, values = _end_to_end(clips, blank)
        owners = np.repeat(np.arange(len(clips)), [len(clip.tokens) + 1 for clip in clips])
        self._has_keywords = np.array([bool(clip.keywords) for clip in clips])
        margins = np.where(self._has_keywords, margin, margin * _MODELS_REACH)[owners]
        is_open, best = _may_change_the_text(tokens, values, margins, blank), tokens[:, 0]
        is_first = np.diff(owners, prepend=-1) > 0
        # Settled rows that repeat the one before are left out.
        rows = np.flatnonzero(is_first | np.append(True, is_open[1:] | is_open[:-1] | (best[1:] != best[:-1])))
        self._tokens, self._values = tokens.take(rows, 0), values.take(rows, 0)
        self._rows = rows - np.flatnonzero(is_first)[owners[rows]]
        self._values[:, 0] = np.maximum.reduceat(values[:, 0], rows)
        self._bounds, self._letters, self._blank = np.append(np.flatnonzero(is_first[rows]), len(rows)), letters, blank
        # A blank that is settled takes no step. It only lets the letter before it come again.
        is_pause = ~is_open[rows] & (best[rows] == blank)
        self._searched = np.flatnonzero(~is_pause | is_first[rows])
        rows, ends_letter = rows[self._searched], np.append(is_pause[1:], True)[self._searched]
        may_run = ~(is_open | is_first)[rows] & ~self._has_keywords[owners[rows]]
        labels, values = tokens.take(rows, 0).astype(np.intp), values.take(rows, 0)
        scores = np.where(_are_close(values, margins[rows]) & is_open[rows, None], values, -np.inf)
        scores[~is_open[rows], 0] = 0  # Whichever it takes, the text is the same.
        last_labels = np.where(ends_letter[:, None], blank, labels)
        steps, self.choices = _with_runs(scores, labels, last_labels, may_run, letters)
        self._searched, rows = self._searched[steps], rows[steps]
        self._is_open, self._owners = is_open[rows], owners[rows]

    def parts(self, context_words: int) -> Parts:
        """There are at most two for each `MIN_CLIP_ROWS` of the clips' cost, and no step is in more than two."""
        tokens, owners, spellings = self.choices.tokens[:, 0], self._owners, self._letters.spellings
        spelt = spellings.letters[tokens] + self.choices.runs.letters
        spaces = np.flatnonzero(self._letters.ends_word[tokens] & ~self._has_keywords[owners])
        spaces = spaces[np.diff((spelt.cumsum() - spelt)[spaces], prepend=0) > 0]  # those that end a word
        starts, lasts = spaces[: max(len(spaces) - context_words, 0)], spaces[context_words:]
        opened = np.append(0, self._is_open.cumsum())
        calm = np.flatnonzero((opened[starts] == opened[lasts + 1]) & (owners[starts] == owners[lasts]))
        # Thinned by the rows of their own clips, so that no cut depends on a batch mate.
        stretches = self._rows[self._searched[lasts[calm]]] // MIN_CLIP_ROWS
        calm = calm[(np.diff([stretches, owners[lasts[calm]]], prepend=0) != 0).any(0) & (stretches > 0)]
        edges = np.flatnonzero(np.diff(owners, prepend=-1, append=-1))
        firsts, ends = np.sort([np.append(starts[calm], edges), np.append(lasts[calm] + 1, edges)])
        before = np.flatnonzero(np.diff(opened[ends]))
        return Parts(owners[firsts[before]], firsts[before], ends[before + 1])

    def texts(self, clip: int, count: int, paths: Sequence[tuple[int, Numbers]]) -> list[Tokens]:
        """From the first step of each of its parts, and the candidates that [count, steps] took from there."""
        first, after = self._bounds[clip : clip + 2]
        width = self._tokens.shape[1]
        taken = np.zeros((count, after - first), np.intp)
        for step, path in paths:
            taken[:, self._searched[step : step + path.shape[1]] - first] = path
        taken += np.arange(first * width, after * width, width)
        labels, bounds = self._tokens.take(taken), np.append(np.tile(self._rows[first:after], count), 0)
        # Each ends in a blank, so they are collapsed as one.
        tokens = collapse(labels.ravel(), self._values.take(taken).ravel(), bounds, self._blank)
        ends = np.count_nonzero((labels[:, :-1] != labels[:, 1:]) & (labels[:, :-1] != self._blank), 1).cumsum()
        return [tokens[first:after] for first, after in pairwise([0, *ends.tolist()])]


def _end_to_end(clips: Sequence[Clip], blank: int) -> tuple[Floats, Floats]:
    """Their tokens and values. A certain blank ends each, after which hypotheses with one text are one."""
    candidates = clips[0].tokens.shape[1]
    blanks = np.full((1, candidates), blank, np.float32)
    certain = np.array([[0] + [-np.inf] * (candidates - 1)], np.float32)
    tokens = np.concatenate([each for clip in clips for each in (clip.tokens, blanks)])
    return tokens, np.concatenate([each for clip in clips for each in (clip.values, certain)])


def _with_runs(
    scores: Floats, tokens: Numbers, labels: Numbers, may_run: Flags, letters: Letters
) -> tuple[Numbers, Choices]:
    """Which steps remain, once each letter that is sure to go on with a word has joined the step before it."""
    best = tokens[:, 0]
    may_repeat = np.append(False, ((labels[:-1] == best[1:, None]) & (scores[:-1] > -np.inf)).any(1))
    runs = may_run & ~may_repeat & (letters.spellings.letters[best] > 0) & ~letters.ends_word[best]
    steps = np.flatnonzero(~runs)
    lasts = np.append(steps[1:], len(best)) - 1
    spelling = (np.where(runs, each[best], none) for each, none in zip(letters.spellings, (1, 0, 0), strict=True))
    labels = np.where(runs[lasts, None], labels[lasts, :1], labels[steps])
    return steps, Choices(scores[steps], tokens[steps], labels, joined(Spelling(*spelling), steps))


def _are_close(values: Floats, margins: Floats) -> Flags:
    return (values >= (values[:, 0] - margins)[:, None]) & (values > -np.inf)


def _may_change_the_text(tokens: Floats, values: Floats, margins: Floats, blank: int) -> Flags:
    """By row: whether another of its tokens does, alone or with one of a neighbour's."""
    least = np.concatenate([[np.inf], values[:, 0] - values[:, 1], [np.inf]])
    is_open = (least[1:-1] <= margins) & (least[1:-1] < np.inf)
    rows, best = np.flatnonzero(is_open), np.concatenate([[blank], tokens[:, 0], [blank]])
    before, own, after = best[rows, None], tokens[rows], best[rows + 2, None]
    # The letters that start here and in the next row, as one number.
    here, there = (
        np.where((later != earlier) & (later != blank), later + 1, 0)
        for earlier, later in pairwise([before, own, after])
    )
    written = np.where(there == 0, here, here * 2.0**24 + there)
    in_pairs = least[rows + 1] + np.minimum(least[rows], least[rows + 2]) <= margins[rows]
    is_open[rows] = ((written != written[:, :1]) & _are_close(values[rows], margins[rows])).any(1) | in_pairs
    return is_open
