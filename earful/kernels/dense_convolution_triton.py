"""The dense convolution on the GPU: a matrix product that gathers its rows, tap by tap."""

import torch
import triton
import triton.language as tl

from earful.kernels.activations_triton import activate
from earful.kernels.dense_convolution import Convolution
from earful.kernels.packing import Packing
from earful.kernels.packing_triton import clip_rows, clip_steps

_POINTS = 128


@triton.jit(do_not_specialize=["points"])
def _convolve(
    x, weight, bias, low, high, residual, table, row_clips, out, points, x_stride, inputs, outputs, groups,
    IN_BANDS: tl.constexpr, OUT_BANDS: tl.constexpr, TIME_TAPS: tl.constexpr, BAND_TAPS: tl.constexpr,
    TIME_STRIDE: tl.constexpr, BAND_STRIDE: tl.constexpr, DILATION: tl.constexpr,
    PER_ROW: tl.constexpr, STEPS_PER_ROW: tl.constexpr, ACTIVATION: tl.constexpr,
    POINTS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """`inputs` and `outputs` are a group's. They are no constants, or each of a dense block's widths would compile."""
    across = tl.cdiv(outputs, COLUMNS)
    group = tl.program_id(1)
    point = tl.program_id(0) // across * POINTS + tl.arange(0, POINTS)
    column = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    centre = tl.minimum(point, points - 1) // OUT_BANDS * TIME_STRIDE
    band = point % OUT_BANDS * BAND_STRIDE
    clip = tl.load(row_clips + centre // PER_ROW)
    first_row, _ = clip_rows(table, clip)
    start = first_row * PER_ROW
    end = start + tl.cdiv(clip_steps(table, clip) * PER_ROW, STEPS_PER_ROW)
    x += group * inputs
    weight += (group * outputs + tl.minimum(column, outputs - 1))[None, :] * (TIME_TAPS * BAND_TAPS) * inputs
    chunks = tl.cdiv(inputs, DEPTH)
    y = tl.zeros((POINTS, COLUMNS), tl.float32)
    for step in range(TIME_TAPS * BAND_TAPS * chunks):
        tap = step // chunks
        k = step % chunks * DEPTH + tl.arange(0, DEPTH)
        time = centre + (tap // BAND_TAPS - TIME_TAPS // 2) * DILATION
        source = band + (tap % BAND_TAPS - BAND_TAPS // 2)
        inside = (time >= start) & (time < end) & (source >= 0) & (source < IN_BANDS)
        at = (time * IN_BANDS + source)[:, None] * x_stride + k[None, :]
        tile = tl.load(x + at, inside[:, None] & (k[None, :] < inputs), 0.0)
        if low is not None:
            tile = tl.maximum(tile, tl.load(low + k, k < inputs, 0.0)[None, :]).to(x.dtype.element_ty)
        if high is not None:
            tile = tl.minimum(tile, tl.load(high + k, k < inputs, 0.0)[None, :]).to(x.dtype.element_ty)
        y = tl.dot(tile, tl.load(weight + tap * inputs + k[:, None], k[:, None] < inputs, 0.0), y)
    y += tl.load(bias + group * outputs + column, column < outputs)[None, :]
    at = (point[:, None] * groups + group) * outputs + column[None, :]
    wanted = (point[:, None] < points) & (column[None, :] < outputs)
    if residual is not None:
        y += tl.load(residual + at, wanted).to(tl.float32)
    tl.store(out + at, tl.where((centre < end)[:, None], activate(y, ACTIVATION), 0.0).to(out.dtype.element_ty), wanted)


def convolve(x: torch.Tensor, layer: Convolution, packing: Packing, residual: torch.Tensor | None) -> torch.Tensor:
    channels, time_taps, band_taps, inputs = layer.weight.shape
    groups, bands = x.shape[-1] // inputs, x.shape[1] if x.ndim == 3 else 1
    outputs, out_bands = channels // groups, -(-bands // layer.stride[1])
    out = x.new_empty(len(x) // layer.stride[0], out_bands, channels)
    points = len(out) * out_bands
    columns, depth = (min(max(triton.next_power_of_2(size), 16), most) for size, most in ((outputs, 128), (inputs, 64)))
    _convolve[(triton.cdiv(points, _POINTS) * triton.cdiv(outputs, columns), groups)](
        x, layer.weight, layer.bias, layer.low, layer.high, residual, packing.table, packing.row_clips, out,
        points, x.stride(-2), inputs, outputs, groups, bands, out_bands, time_taps, band_taps, *layer.stride,
        layer.dilation, len(x) // packing.rows, packing.geometry.stride, layer.activation, _POINTS, columns, depth,
        num_warps=8 if columns > 64 else 4, num_stages=3,
    )  # fmt: skip
    return out if x.ndim == 3 else out[:, 0]
