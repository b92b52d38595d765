"""A CTC model's frames as the steps of a beam search, and a path through them as tokens.

Most frames offer no choice, or only one of where a letter starts or ends. Those are settled beforehand,
so that a search takes about one step for each letter. After a few words that are wholly settled, all
hypotheses go on alike. A clip is cut there, and its parts are searched side by side.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from earful.kernels.tokens import NO_TOKENS, Tokens

Floats = npt.NDArray[np.float32]
Numbers = npt.NDArray[np.intp]
Flags = npt.NDArray[np.bool_]

LEAST_PART = 32
"""In steps."""


def collapse(labels: Floats, values: Floats, bounds: Numbers, blank: int) -> Tokens:
    """A path's tokens: repeats merged, and blanks dropped."""
    if not len(labels):
        return NO_TOKENS
    starts = np.flatnonzero(np.concatenate([[True], labels[1:] != labels[:-1]]))
    rows = bounds[np.append(starts, len(labels))]
    fields = labels[starts], rows[:-1], rows[1:] - rows[:-1], np.exp(np.maximum.reduceat(values, starts))
    return np.array(fields, np.float32).T.compress(fields[0] != blank, 0)


class Choices(NamedTuple):
    """Each is [steps, candidates]."""

    tokens: Floats
    last_labels: Floats
    """What a token of the next step must differ from, to be a new one."""
    scores: Floats


class Part(NamedTuple):
    """Steps that are searched by themselves."""

    lead_in: int
    """From here to `first` they are the last part's, and only give the scorers their context."""
    first: int
    after: int


class Frames:
    """One clip's, from each row's likeliest tokens and their logarithms, best first."""

    def __init__(self, tokens: Floats, values: Floats, margin: float, blank: int) -> None:
        # A certain blank ends it, after which hypotheses with one text are one.
        tokens = np.concatenate([tokens, np.full((1, tokens.shape[1]), blank, np.float32)])
        values = np.concatenate([values, np.full((1, tokens.shape[1]), -np.inf, np.float32)])
        values[-1, 0] = 0
        best, is_close = tokens[:, 0], (values >= values[:, :1] - margin) & (values > -np.inf)
        is_open = _may_change_the_text(tokens, values[:, :1] - values, is_close, margin, blank)
        rows = np.flatnonzero(np.concatenate([[True], is_open[1:] | is_open[:-1] | (best[1:] != best[:-1])]))
        self._tokens, self._values, self._rows, self._blank = tokens[rows], values[rows], rows, blank
        self._values[:, 0] = np.maximum.reduceat(values[:, 0], rows)
        # A blank that is settled takes no step. It only lets the letter before it come again.
        is_pause = ~is_open[rows] & (best[rows] == blank)
        self._searched = searched = np.flatnonzero(~is_pause | (rows == 0))
        rows, ends_letter = rows[searched], np.append(is_pause[1:], True)[searched]
        scores = np.where(is_close[rows] & is_open[rows, None], values[rows], -np.inf)
        scores[~is_open[rows], 0] = 0  # Whichever it takes, the text is the same.
        self.choices = Choices(tokens[rows], np.where(ends_letter[:, None], np.float32(blank), tokens[rows]), scores)
        self._is_open = is_open[rows]

    def whole(self) -> list[Part]:
        return [Part(0, 0, len(self._searched))]

    def parts(self, is_space: Flags, is_letter: Flags, context_words: int) -> list[Part]:
        """The flags are by token. The lead-ins are no longer in all than the clip."""
        tokens, steps = self.choices.tokens[:, 0].astype(np.intp), len(self._searched)
        spaces = np.flatnonzero(is_space[tokens])
        spaces = spaces[np.diff(is_letter[tokens].cumsum()[spaces], prepend=0) > 0]  # those that end a word
        opened, cuts = np.append(0, self._is_open.cumsum()), [(0, 0)]
        starts, ends = spaces[: max(len(spaces) - context_words, 0)], spaces[context_words:] + 1
        for start, end in np.stack([starts, ends], 1)[opened[starts] == opened[ends]].tolist():
            if start >= cuts[-1][1] and end - cuts[-1][1] >= LEAST_PART and end < steps:
                cuts.append((start, end))
        return [Part(*cut, after) for cut, (_, after) in pairwise([*cuts, (steps, steps)])]

    def texts(self, paths: Numbers) -> list[Tokens]:
        """From the candidate that each of [paths, steps] took."""
        taken = np.zeros((len(paths), len(self._rows)), np.intp)
        taken[:, self._searched] = paths
        taken += np.arange(0, self._tokens.size, self._tokens.shape[1])
        labels, bounds = self._tokens.take(taken), np.append(np.tile(self._rows, len(paths)), 0)
        # Each ends in a blank, so they are collapsed as one.
        tokens = collapse(labels.ravel(), self._values.take(taken).ravel(), bounds, self._blank)
        ends = np.count_nonzero((labels[:, :-1] != labels[:, 1:]) & (labels[:, :-1] != self._blank), 1).cumsum()
        return [tokens[first:after] for first, after in pairwise([0, *ends.tolist()])]


def _may_change_the_text(tokens: Floats, deficits: Floats, is_close: Flags, margin: float, blank: int) -> Flags:
    """By row: whether another of its tokens does, alone or with one of a neighbour's."""
    is_open = is_close[:, 1].copy()
    rows, best = np.flatnonzero(is_open), np.concatenate([[blank], tokens[:, 0], [blank]])
    before, own, after = best[rows, None], tokens[rows], best[rows + 2, None]
    # The letters that start here and in the next row, as one number.
    here, there = (
        np.where((later != earlier) & (later != blank), later + 1, 0)
        for earlier, later in pairwise([before, own, after])
    )
    written = np.where(there == 0, here, here * 2.0**24 + there)
    least = np.concatenate([[np.inf], deficits[:, 1], [np.inf]])
    in_pairs = least[rows + 1] + np.minimum(least[rows], least[rows + 2]) <= margin
    is_open[rows] = ((written != written[:, :1]) & is_close[rows]).any(1) | in_pairs
    return is_open
