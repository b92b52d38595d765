"""Log-mel features, normalised per clip, in the styles of three toolkits.

| Style | Frames | Logarithm | Then |
|---|---|---|---|
| nemo | centred, after pre-emphasis, with zeros outside | of energy + floor | each band to mean 0, deviation 1 |
| kaldi | whole ones; each loses its mean before pre-emphasis | of energy or floor | each band to mean 0 |
| whisper | centred in the window of zeros, mirrored at its ends | the same | to 80 dB below the peak, and scaled |
"""

import math
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F

from earful.kernels.packing import Geometry, Packing

DEVIATION_FLOOR = 1e-5
DECADE = math.log(10)

Style = Literal["nemo", "kaldi", "whisper"]


@dataclass(frozen=True)
class FilterBank:
    style: Style
    geometry: Geometry
    preemphasis: float
    floor: float
    window: torch.Tensor  # [transform size]
    filters: torch.Tensor  # [bins, mels]
    first_bins: torch.Tensor  # [mels]: where each triangle starts
    triangles: torch.Tensor  # [widest triangle, mels]: `filters` without its zeros

    @classmethod
    def of(
        cls,
        style: Style,
        geometry: Geometry,
        preemphasis: float,
        floor: float,
        window: torch.Tensor,
        filters: torch.Tensor,
    ) -> "FilterBank":
        widest = int((filters > 0).sum(0).max())
        first_bins = (filters > 0).int().argmax(0).clamp_max(len(filters) - widest)
        triangles = filters.gather(0, first_bins + torch.arange(widest, device=filters.device)[:, None])
        return cls(style, geometry, preemphasis, floor, window, filters, first_bins.int(), triangles)


def log_mel(samples: torch.Tensor, bank: FilterBank, packing: Packing) -> torch.Tensor:
    """Features as [rows * stride, mels], with zeros after each clip's last frame."""
    stride = bank.geometry.stride
    out = samples.new_zeros(packing.rows * stride, bank.filters.shape[1])
    for clip in packing.clips:
        if clip.steps:
            frames = _frames(samples[clip.first_sample :][: clip.samples], bank)[: clip.steps]
            spectrum = torch.fft.rfft(frames * bank.window[: frames.shape[1]], len(bank.window))
            energy = (spectrum.real.square() + spectrum.imag.square()) @ bank.filters
            out[clip.first_row * stride :][: clip.steps] = _normalized(energy, bank)
    return out


def _frames(signal: torch.Tensor, bank: FilterBank) -> torch.Tensor:
    size, geometry = len(bank.window), bank.geometry
    if bank.style == "kaldi":
        frames = signal.unfold(0, geometry.hop + geometry.overhang, geometry.hop)
        emphasized = frames - (1 - bank.preemphasis) * frames.mean(1, keepdim=True)
        emphasized[:, 1:].sub_(frames[:, :-1], alpha=bank.preemphasis)
        emphasized[:, 0].sub_(frames[:, 0], alpha=bank.preemphasis)
        return emphasized
    if bank.style == "whisper":
        whole = F.pad(signal, (0, geometry.window * geometry.hop - len(signal)))
        signal = F.pad(whole[None], (size // 2, size // 2), "reflect")[0]
    else:
        signal = F.pad(signal - bank.preemphasis * F.pad(signal[:-1], (1, 0)), (size // 2, size // 2))
    return signal.unfold(0, size, geometry.hop)


def _normalized(energy: torch.Tensor, bank: FilterBank) -> torch.Tensor:
    if bank.style == "whisper":
        logs = energy.clamp_min_(bank.floor).log10_()
        return logs.clamp_min_(logs.max() - 8).add_(4).div_(4)
    logs = (energy.add_(bank.floor) if bank.style == "nemo" else energy.clamp_min_(bank.floor)).log_()
    logs = logs - logs[:1]  # A constant band, as in digital silence, then comes out exactly zero.
    logs -= logs.mean(0)
    if bank.style == "kaldi":
        return logs
    return logs / ((logs.square().sum(0) / max(len(logs) - 1, 1)).sqrt() + DEVIATION_FLOOR)
