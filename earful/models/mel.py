"""Triangles of equal area on Slaney's mel scale."""

import math

import torch

from earful.audio.samples import RATE

# The scale is linear up to 1 kHz, which is 15 mel, and logarithmic above.
_KNEE_HZ, _KNEE_MEL, _LOG_STEP = 1000.0, 15.0, math.log(6.4) / 27


def slaney_filters(bands: int, transform_size: int) -> torch.Tensor:
    """As [bins, bands]."""
    top = _KNEE_MEL + math.log(RATE / 2 / _KNEE_HZ) / _LOG_STEP
    mels = torch.linspace(0, top, bands + 2, dtype=torch.float64)
    edges = _KNEE_HZ * torch.where(mels < _KNEE_MEL, mels / _KNEE_MEL, ((mels - _KNEE_MEL) * _LOG_STEP).exp())
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    bins = torch.linspace(0, RATE / 2, transform_size // 2 + 1, dtype=torch.float64)[:, None]
    triangles = torch.minimum((bins - left) / (centre - left), (right - bins) / (right - centre)).clamp_min(0)
    return (triangles * 2 / (right - left)).float()
