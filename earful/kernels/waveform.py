"""wav2vec2's features, straight from the samples, with each clip normalised by its own statistics.

No convolution here has padding, so a row depends only on its clip's samples. The later ones are products
on overlapping views.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from earful.kernels.norm import EPSILON
from earful.kernels.packing import Geometry, Packing

SIGNAL_EPSILON = 1e-7

_CHUNK_ROWS, _ROW_STEP = 48, 8
"""Rows per pass of the twin: a few shapes, whose wide activations stay in the cache."""


@dataclass(frozen=True)
class Extractor:
    normalizes: bool
    """Whether a clip's samples are first brought to mean 0 and variance 1."""
    weight: torch.Tensor  # [taps, channels], float32: the first convolution's
    bias: torch.Tensor
    stride: int
    group_norm: tuple[torch.Tensor, torch.Tensor] | None
    """The weight and bias of each channel's norm over its clip, which GELU then follows."""
    rest: Callable[[torch.Tensor], torch.Tensor]
    """From the first convolution's positions to rows."""

    def positions(self, rows: int, geometry: Geometry) -> int:
        """Those of the first convolution that so many rows need."""
        return (rows * geometry.hop + geometry.overhang - len(self.weight)) // self.stride + 1


def waveform_features(samples: torch.Tensor, layers: Extractor, packing: Packing, dtype: torch.dtype) -> torch.Tensor:
    """As [rows, channels]. Rows without audio are zeros."""
    geometry, taps, parts = packing.geometry, len(layers.weight), []
    for clip in packing.clips:
        if not clip.steps:
            continue
        signal = samples[clip.first_sample :][: clip.samples]
        if layers.normalizes:
            signal = F.layer_norm(signal, signal.shape, eps=SIGNAL_EPSILON)
        weight, bias = _with_group_norm(signal, layers)
        patches = F.pad(signal, (0, _ROW_STEP * geometry.hop)).unfold(0, taps, layers.stride)
        for row in range(0, clip.steps, _CHUNK_ROWS):
            rows = min(clip.steps - row, _CHUNK_ROWS)
            chunk = patches[row * geometry.hop // layers.stride :][
                : layers.positions(rows + -rows % _ROW_STEP, geometry)
            ]
            x = torch.addmm(bias, chunk, weight)
            x = F.gelu(x, out=x) if layers.group_norm else x  # type: ignore[call-arg]
            parts.append((clip.first_row + row, layers.rest(x.to(dtype))[:rows]))
    out = parts[0][1].new_zeros(packing.rows, parts[0][1].shape[1])
    for row, part in parts:
        out[row : row + len(part)] = part
    return out


def _with_group_norm(signal: torch.Tensor, layers: Extractor) -> tuple[torch.Tensor, torch.Tensor]:
    """The convolution is linear, so its outputs' statistics follow from those of its few taps."""
    if layers.group_norm is None:
        return layers.weight, layers.bias
    patches, weight = signal.double().unfold(0, len(layers.weight), layers.stride), layers.weight.double()
    variances = ((torch.cov(patches.T, correction=0) @ weight) * weight).sum(0)
    gain = layers.group_norm[0] / (variances + EPSILON).sqrt()
    return (weight * gain).float(), (layers.group_norm[1] - patches.mean(0) @ weight * gain).float()
