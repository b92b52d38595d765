"""When each token was spoken, from where a decoder's attention lay as it chose that token."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import numpy.typing as npt
import torch


def affinities(heads: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> torch.Tensor:
    """[tokens, frames], from the queries and keys of a few heads at a time: how much a frame prefers a token."""
    total = torch.zeros(())
    for queries, keys in heads:
        weights = (queries.float() @ keys.float().mT).softmax(2)
        weights -= weights.mean(1, keepdim=True)
        total = total + (weights * (weights.square().mean(1, keepdim=True) + 1e-20).rsqrt_()).sum(0)
    return total


def boundaries(affinity: npt.NDArray[np.float32]) -> npt.NDArray[np.intp]:
    """The frame at which each token starts, for the sharing out of the frames in order that they like best."""
    sums = np.pad(affinity, ((0, 0), (1, 0))).cumsum(1)
    # gains[i, j]: the best total of the tokens before i + 1 if that starts at j, less its own sum up to there.
    gains = sums[:-1] - sums[1:]
    for earlier, later in pairwise(gains):
        later += np.maximum.accumulate(earlier)
    starts = [affinity.shape[1]]
    for line in gains[::-1]:
        starts.append(int(line[: starts[-1] + 1].argmax()))
    return np.array([0, *starts[:0:-1]])
