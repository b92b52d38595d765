"""Encoding each clip only once, to compare searches on the CPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import torch


@contextmanager
def remembering(network_class: type) -> Iterator[Callable[[np.ndarray], torch.Tensor | None]]:
    """Gives the way from a clip to its rows, once a network of that class has had it."""
    encode, known = network_class.encode, {}

    def from_memory(network, samples, packing):
        clips = [(_key(samples[it.first_sample :][: it.samples].numpy()), it) for it in packing.clips if it.steps]
        if any(key not in known for key, _ in clips):
            rows = encode(network, samples, packing)
            known.update((key, rows[clip.first_row :][: clip.rows]) for key, clip in clips)
        rows = torch.cat([known[key] for key, _ in clips])
        return torch.nn.functional.pad(rows, (0, 0, 0, packing.rows - len(rows)))

    with patch.object(network_class, "encode", from_memory):
        yield lambda clip: known.get(_key(clip))


def _key(samples: np.ndarray) -> bytes:
    return samples[::50].tobytes()
