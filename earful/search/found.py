"""What a search finds in one piece of audio, and the best ways to join several."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from earful.kernels.tokens import NO_TOKENS, Tokens


class Hypothesis(NamedTuple):
    score: float
    tokens: Tokens


class Found(NamedTuple):
    tokens: Tokens
    ranked: Sequence[Hypothesis] = ()
    """From a beam search: best first, so the first has the same tokens."""

    @classmethod
    def of(cls, ranked: Sequence[Hypothesis]) -> "Found":
        return cls(ranked[0].tokens, ranked)

    def every_text(self) -> list[Tokens]:
        return [each.tokens for each in self.ranked] or [self.tokens]

    def move(self, frames: float) -> "Found":
        """Make it later, in place."""
        for tokens in self.every_text() if frames else ():
            tokens[:, 1] += frames
        return self

    def amended(self, tokens: Tokens) -> "Found":
        """With other tokens in place of the best. The rest were no alternatives to those."""
        return (
            self if tokens is self.tokens else Found(tokens, [Hypothesis(it.score, tokens) for it in self.ranked[:1]])
        )


def best_choices(parts: Sequence[Sequence[float]], count: int) -> list[tuple[float, dict[int, int]]]:
    """The best sums of one score from each part, whose scores are best first, with the choices that are not first."""
    best: list[tuple[float, dict[int, int]]] = [(0.0, {})]
    for part, scores in enumerate(parts):
        sums = ((total + score, at, place) for at, (total, _) in enumerate(best) for place, score in enumerate(scores))
        kept = heapq.nlargest(count, sums, key=lambda each: each[0])
        best = [(total, best[at][1] | {part: place} if place else best[at][1]) for total, at, place in kept]
    return best


def in_a_row(parts: Sequence[Found]) -> Found:
    """Consecutive stretches as one. A stretch with no ranking has only its tokens, at no cost."""
    if len(parts) == 1:
        return parts[0]
    if not any(part.ranked for part in parts):
        return Found(np.concatenate([NO_TOKENS, *(part.tokens for part in parts)]))
    choices = [part.ranked or [Hypothesis(0.0, part.tokens)] for part in parts]
    best = best_choices([[it.score for it in each] for each in choices], max(map(len, choices)))
    return Found.of(
        [
            Hypothesis(score, np.concatenate([each[taken.get(part, 0)].tokens for part, each in enumerate(choices)]))
            for score, taken in best
        ]
    )
