"""An ARPA file's n-grams as an automaton over word numbers, as in NGPU-LM (arXiv 2505.22857).

State 0 is the empty history, and the n-grams below the highest order follow in the order of their keys.
"""

from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from earful.search.automaton import LAST_KEY, Automaton
from earful.search.ngram.arpa import START, UNKNOWN, Arpa, Level, wrong

Numbers = npt.NDArray[np.int64]

_LEAST_REAL = -90 * np.log(10)
"""Below this, a probability stands for none."""


class Grammar(NamedTuple):
    automaton: Automaton[Any]
    words: int
    start: int
    """The state at a sentence's start."""
    unknown: int
    """The word that stands for all others."""

    @property
    def order(self) -> int:
        return int(self.automaton.fallbacks.shape[1])


def build_grammar(arpa: Arpa) -> Grammar:
    unknown = next((number for number, word in enumerate(arpa.words) if word.lower() == UNKNOWN), len(arpa.words))
    levels = [_with_unknown(arpa.levels[0], unknown), *arpa.levels[1:]]
    size = len(levels[0].words)
    keys, weights, targets = np.array([LAST_KEY]), np.zeros(0, np.float32), np.zeros(0, np.int64)
    shorter, backoffs = np.zeros(1, np.int64), np.zeros(1, np.float32)  # by state
    for level in levels:
        contexts = np.zeros(len(level.words), np.int64)
        for column in level.words.T[:-1]:
            contexts = _arcs(keys, contexts * size + column) + 1
            if not contexts.all():
                raise wrong(
                    arpa.path, level.lines[contexts.argmin()], "no shorter n-gram has the words before its last."
                )
        order = np.argsort(own := contexts * size + level.words[:, -1], kind="stable")
        own, contexts, words = own[order], contexts[order], level.words[order, -1]
        if len(twice := np.flatnonzero(np.diff(own) == 0)):
            raise wrong(arpa.path, level.lines[order[twice[0] + 1]], "this n-gram is there twice.")
        suffixes = _suffixes(keys, size, shorter, contexts, words)
        is_top = level is levels[-1]
        targets = np.concatenate([targets, suffixes if is_top else len(keys) + np.arange(len(own))])
        keys, weights = (
            np.concatenate([keys[:-1], own, keys[-1:]]),
            np.concatenate([weights, level.probabilities[order]]),
        )
        if not is_top:
            shorter, backoffs = np.concatenate([shorter, suffixes]), np.concatenate([backoffs, level.backoffs[order]])
    fallbacks = np.zeros((len(shorter), len(levels)), np.int32)
    costs, fallbacks[:, 0] = np.zeros(fallbacks.shape, np.float32), np.arange(len(shorter))
    for depth in range(1, len(levels)):
        fallbacks[:, depth] = shorter[fallbacks[:, depth - 1]]
        costs[:, depth] = costs[:, depth - 1] + backoffs[fallbacks[:, depth - 1]]
    automaton = Automaton(
        keys, np.append(weights, np.float32(0)), np.append(targets, 0).astype(np.int32), fallbacks, costs
    )
    start = int(targets[arpa.words.index(START)]) if START in arpa.words else 0
    return Grammar(automaton, size, start, unknown)


def _with_unknown(words: Level, unknown: int) -> Level:
    """A closed vocabulary would forbid every other word, so one gets the rarest word's probability."""
    if unknown == len(words.words):
        numbers = np.arange(unknown + 1, dtype=np.int32)[:, None]
        probabilities = np.append(words.probabilities, np.float32(-np.inf))
        words = Level(numbers, probabilities, np.append(words.backoffs, np.float32(0)), np.append(words.lines, 0))
    if words.probabilities[unknown] < _LEAST_REAL:
        words.probabilities[unknown] = words.probabilities.min(initial=0, where=words.probabilities >= _LEAST_REAL)
    return words


def _arcs(keys: Numbers, wanted: Numbers) -> Numbers:
    """-1 for those that are not there. An n-gram's state is one more than its arc."""
    found = np.searchsorted(keys, wanted)
    return np.where(keys[found] == wanted, found, -1)


def _suffixes(keys: Numbers, size: int, shorter: Numbers, contexts: Numbers, words: npt.NDArray[np.int32]) -> Numbers:
    """The state of each n-gram's longest proper suffix that is there. A pruned model lacks some."""
    found, tried, open_ = np.zeros(len(words), np.int64), contexts.copy(), np.flatnonzero(contexts)
    while len(open_):
        tried[open_] = shorter[tried[open_]]
        found[open_] = _arcs(keys, tried[open_] * size + words[open_]) + 1
        open_ = open_[found[open_] == 0]
    return found
