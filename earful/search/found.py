"""What a search finds in one piece of audio, and the best ways to join several."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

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


def best_choices(
    parts: Sequence[npt.ArrayLike], count: int, margin: float = np.inf
) -> tuple[list[float], npt.NDArray[np.intp]]:
    """The best sums of one score from each part, down to `margin` below the first, and their [sums, parts] choices."""
    totals, steps = np.zeros(1), []
    for scores in parts:
        sums = np.add.outer(totals, scores)
        kept = np.flatnonzero(~(sums < sums.max() - margin))
        kept = kept[np.argsort(-sums.take(kept), kind="stable")[:count]]
        totals = sums.take(kept)
        steps.append(np.divmod(kept, sums.shape[1]))
    choices, places = np.empty((len(totals), len(parts)), np.intp), np.arange(len(totals))
    for part, (earlier, own) in reversed(list(enumerate(steps))):
        choices[:, part], places = own[places], earlier[places]
    return totals.tolist(), choices


def in_a_row(parts: Sequence[Found]) -> Found:
    """Consecutive stretches as one. A stretch with no ranking has only its tokens, at no cost."""
    if len(parts) == 1:
        return parts[0]
    if not any(part.ranked for part in parts):
        return Found(np.concatenate([NO_TOKENS, *(part.tokens for part in parts)]))
    choices = [part.ranked or [Hypothesis(0.0, part.tokens)] for part in parts]
    scores, taken = best_choices([[it.score for it in each] for each in choices], max(map(len, choices)))
    texts = (np.concatenate([each[at].tokens for each, at in zip(choices, line, strict=True)]) for line in taken)
    return Found.of(list(map(Hypothesis, scores, texts)))
