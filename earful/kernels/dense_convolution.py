"""A convolution over time, and perhaps frequency, that stops at each clip's edges.

It is activation(conv(x) + bias + residual), for `x` of [positions, channels] or [positions, bands, channels].
Positions that hold no audio come out as zeros, and must go in as zeros where the gap between clips is
as wide as the filter's reach. The residual may be overwritten.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F

from earful.kernels.linear import Activation, activate
from earful.kernels.onednn import fused_convolution, runs_fused
from earful.kernels.packing import Packing

_POSITION_STEP = 128
"""The twin rounds spread input up to this, because oneDNN generates code for each shape it meets."""


class Convolution(NamedTuple):
    weight: torch.Tensor  # [outputs, time taps, band taps, inputs of a group]
    bias: torch.Tensor  # float32
    activation: Activation
    stride: tuple[int, int]  # time, bands
    dilation: int  # of time
    low: torch.Tensor | None  # [inputs]: a pointwise convolution may first clamp its input
    high: torch.Tensor | None

    @classmethod
    def of(
        cls,
        weight: torch.Tensor,
        bias: torch.Tensor,
        dtype: torch.dtype,
        activation: Activation,
        stride: tuple[int, int] = (1, 1),
        dilation: int = 1,
        low: torch.Tensor | None = None,
        high: torch.Tensor | None = None,
    ) -> "Convolution":
        """From weights in PyTorch's order: [outputs, inputs, time taps], and perhaps band taps."""
        weight = _rounded(weight, dtype).reshape(*weight.shape[:3], -1).permute(0, 2, 3, 1).contiguous()
        return cls(weight, bias, activation, stride, dilation, low, high)

    @property
    def reach(self) -> int:
        return self.weight.shape[1] // 2 * self.dilation


def _rounded(weight: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Each tap makes up for the rounding of the one before. Neighbours' inputs are alike, so the errors cancel."""
    taps, lost = [], torch.zeros((), device=weight.device)
    for tap in weight.flatten(2).unbind(2):
        taps.append((tap + lost).to(dtype))
        lost = tap + lost - taps[-1]
    return torch.stack(taps, 2).view(weight.shape)


def convolve(x: torch.Tensor, layer: Convolution, packing: Packing, residual: torch.Tensor | None) -> torch.Tensor:
    per_row, stride = len(x) // packing.rows, layer.stride[0]
    if layer.low is not None:
        x = x.clamp(layer.low, layer.high)
    if layer.reach <= packing.geometry.gap * per_row:
        y = _whole(x, layer, residual)
        return y.index_fill_(0, packing.derived(_empty_positions, per_row // stride), 0)
    gap = layer.reach + -layer.reach % stride
    filled, places, length = packing.derived(_spread, per_row, gap)
    apart = x.new_zeros(length, *x.shape[1:]).index_copy_(0, places, x[filled])
    filled, places, _ = packing.derived(_spread, per_row // stride, gap // stride)
    y = _whole(apart, layer._replace(activation="none"), None)[places]
    y = activate(y if residual is None else y.add_(residual[filled]), layer.activation)
    return y.new_zeros(len(x) // stride, *y.shape[1:]).index_copy_(0, filled, y)


def _whole(x: torch.Tensor, layer: Convolution, residual: torch.Tensor | None) -> torch.Tensor:
    """As if `x` were one clip."""

    def as_image(tensor: torch.Tensor) -> torch.Tensor:
        """Channels last. oneDNN works along the width, so without bands that is time."""
        return (tensor if tensor.ndim == 3 else tensor[None])[None].permute(0, 3, 1, 2)

    order = slice(None, None, 1 if x.ndim == 3 else -1)
    # A view, and no transpose: that would leave a stride which oneDNN misreads for grouped weights.
    weight = layer.weight.view(len(layer.weight), *layer.weight.shape[1:3][order], -1).permute(0, 3, 1, 2)
    padding, skipped = (layer.reach, layer.weight.shape[2] // 2), None if residual is None else as_image(residual)
    shape = padding[order], layer.stride[order], (layer.dilation, 1)[order], x.shape[-1] // weight.shape[1]
    if runs_fused(x):
        y = fused_convolution(as_image(x), weight, layer.bias, skipped, layer.activation, *shape)
    else:
        y = F.conv2d(as_image(x), weight, layer.bias.to(x.dtype), shape[1], shape[0], *shape[2:])
        y = activate(y if skipped is None else y.add_(skipped), layer.activation)
    y = y[0].permute(1, 2, 0)
    return (y if x.ndim == 3 else y[0])[: len(x) // layer.stride[0]]  # An even number of taps gives one position more.


def _empty_positions(packing: Packing, per_row: int) -> torch.Tensor:
    ranges = (
        range(clip.first_row * per_row + packing.filled(clip, per_row), (clip.first_row + clip.rows) * per_row)
        for clip in packing.clips
    )
    return torch.tensor([at for each in ranges for at in each], dtype=torch.long, device=packing.table.device)


def _spread(packing: Packing, per_row: int, gap: int) -> tuple[torch.Tensor, torch.Tensor, int]:
    """The positions that hold audio, where each lands with `gap` more between clips, and a length that holds them."""
    is_filled = torch.ones(packing.rows * per_row, dtype=torch.bool, device=packing.table.device)
    filled = is_filled.index_fill_(0, packing.derived(_empty_positions, per_row), False).nonzero()[:, 0]
    length = len(is_filled) + gap * len(packing.clips)
    return filled, filled + gap * packing.row_clips[filled // per_row], length + -length % _POSITION_STEP
