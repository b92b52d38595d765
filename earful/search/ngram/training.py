"""An n-gram model from text, by interpolated Kneser-Ney smoothing with Chen and Goodman's three discounts."""

from array import array
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TextIO

import numpy as np
import numpy.typing as npt

from earful.search.ngram.arpa import END, START, UNKNOWN

Numbers = npt.NDArray[np.int64]
Shares = npt.NDArray[np.float64]

_CONTROL = [word.decode() for word in (UNKNOWN, START, END)]
_UNKNOWN, _START, _END = range(3)
_PLAIN_DISCOUNTS = np.array([0, 0.5, 1, 1.5])
"""For text too short to estimate them from."""
_LINES_AT_ONCE = 100_000


class _Grams(NamedTuple):
    """Those of one order. The context and the suffix are places in the order below."""

    contexts: Numbers
    words: Numbers
    suffixes: Numbers
    counts: Numbers
    is_first: npt.NDArray[np.bool_]
    """Whether it starts a sentence."""


class Corpus:
    def __init__(self, sentences: Iterable[list[str]]) -> None:
        numbers, text = {word: number for number, word in enumerate(_CONTROL)}, array("q")
        for words in filter(None, sentences):
            text.extend([_START, *[numbers.setdefault(word, len(numbers)) for word in words], _END])
        self.vocabulary, self._text = list(numbers), np.asarray(text, np.int64)
        self.words = int(np.count_nonzero(self._text > _END))

    def write_arpa(self, order: int, file: TextIO) -> int:
        """Returns the number of n-grams."""
        levels = [level for level in self._levels(order) if len(level.words)]
        file.write("\\data\\\n" + "".join(f"ngram {n}={len(level.words)}\n" for n, level in enumerate(levels, 1)))
        probabilities, backoffs = zip(*_smoothed(levels), strict=True)
        for n, level in enumerate(levels):
            file.write(f"\n\\{n + 1}-grams:\n")
            for first in range(0, len(level.words), _LINES_AT_ONCE):
                some = np.arange(first, min(first + _LINES_AT_ONCE, len(level.words)))
                columns = [_logarithms(probabilities[n][some]), self._texts(levels[: n + 1], some)]
                columns += [_logarithms(backoffs[n + 1][some])] if n + 1 < len(levels) else []
                file.writelines("\t".join(fields) + "\n" for fields in zip(*columns, strict=True))
        file.write("\n\\end\\\n")
        return sum(len(level.words) for level in levels)

    def _levels(self, order: int) -> Iterator[_Grams]:
        text, size = self._text, len(self.vocabulary)
        none, words = np.zeros(size, np.int64), np.arange(size)
        yield (level := _Grams(none, words, none, np.bincount(text, minlength=size), words == _START))
        ending = text  # at each place, the n-gram that ends there, or -1
        for _ in range(1, order):
            places = 1 + np.flatnonzero((ending[:-1] >= 0) & (text[1:] != _START))
            keys, firsts, numbers, counts = np.unique(ending[places - 1] * size + text[places], True, True, True)
            level = _Grams(keys // size, keys % size, ending[places[firsts]], counts, level.is_first[keys // size])
            yield level
            ending = np.full(len(text), -1)
            ending[places] = numbers

    def _texts(self, levels: list[_Grams], places: Numbers) -> list[str]:
        columns = []
        for level in reversed(levels):
            columns.append([self.vocabulary[word] for word in level.words[places].tolist()])
            places = level.contexts[places]
        return list(map(" ".join, zip(*reversed(columns), strict=True)))


def _smoothed(levels: list[_Grams]) -> Iterator[tuple[Shares, Shares]]:
    """Each order's probabilities, and the back-off weights of the order below."""
    lower = np.array([1 / (len(levels[0].words) - 1)])
    for level, higher in zip(levels, [*levels[1:], None], strict=True):
        counts = level.counts
        if higher:  # What counts below the top is how many different words come before.
            counts = np.where(level.is_first, counts, np.bincount(higher.suffixes, minlength=len(counts)))
        if level is levels[0]:
            counts = np.where(level.is_first, 0, counts)
        discounts = _discounts(counts)[np.minimum(counts, 3)]
        totals, spared = (np.bincount(level.contexts, each, len(lower)) for each in (counts, discounts))
        backoffs = np.divide(spared, totals, out=np.ones(len(lower)), where=totals > 0)
        lower = (counts - discounts) / totals[level.contexts] + backoffs[level.contexts] * lower[level.suffixes]
        yield np.where(level.is_first & (level is levels[0]), 1e-99, lower), backoffs


def _discounts(counts: Numbers) -> Shares:
    having = np.bincount(np.minimum(counts, 5), minlength=6)[1:5]
    if not having.all():
        return _PLAIN_DISCOUNTS
    times = np.arange(1, 4)
    discounts = times - (times + 1) * having[0] / (having[0] + 2 * having[1]) * having[1:] / having[:-1]
    return np.append(0, discounts) if (discounts > 0).all() else _PLAIN_DISCOUNTS


def _logarithms(shares: Shares) -> list[str]:
    return [f"{logarithm:.6f}" for logarithm in np.minimum(np.log10(shares), 0).tolist()]
