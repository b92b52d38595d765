"""wav2vec2's first convolution on the GPU. Its norm's statistics come from a pass that stores nothing."""

import torch
import triton
import triton.language as tl

from earful.kernels.activations_triton import gelu
from earful.kernels.norm import EPSILON
from earful.kernels.packing import Packing
from earful.kernels.packing_triton import clip_rows, clip_samples
from earful.kernels.waveform import SIGNAL_EPSILON, Extractor


@triton.jit
def _measure_signal(samples, table, levels, EPSILON: tl.constexpr, BLOCK: tl.constexpr):
    """Each clip's mean, and one over its deviation."""
    first_sample, length = clip_samples(table, tl.program_id(0))
    at = tl.arange(0, BLOCK)
    sums = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, length, BLOCK):
        sums += tl.load(samples + first_sample + start + at, start + at < length, 0.0)
    mean = tl.sum(sums, 0) / tl.maximum(length, 1)
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, length, BLOCK):
        inside = start + at < length
        centred = tl.where(inside, tl.load(samples + first_sample + start + at, inside) - mean, 0.0)
        squares += centred * centred
    tl.store(levels + 2 * tl.program_id(0), mean)
    tl.store(levels + 2 * tl.program_id(0) + 1, tl.rsqrt(tl.sum(squares, 0) / tl.maximum(length, 1) + EPSILON))


@triton.jit
def _convolved(samples, table, levels, clip, position, filters, TAPS: tl.constexpr, STRIDE: tl.constexpr):
    """Zeros at the positions that reach past the clip's end."""
    first_sample, length = clip_samples(table, clip)
    tap = tl.arange(0, filters.shape[0])[None, :]
    inside = (tap < TAPS) & (position[:, None] * STRIDE + TAPS <= length)
    patch = tl.load(samples + first_sample + position[:, None] * STRIDE + tap, inside, 0.0)
    if levels is not None:
        patch = tl.where(inside, (patch - tl.load(levels + 2 * clip)) * tl.load(levels + 2 * clip + 1), 0.0)
    return tl.dot(patch, filters, input_precision="tf32x3")


@triton.jit
def _filters(weight, channel, WIDTH: tl.constexpr, TAPS: tl.constexpr, DEPTH: tl.constexpr):
    tap = tl.arange(0, DEPTH)[:, None]
    return tl.load(weight + tap * WIDTH + channel[None, :], (tap < TAPS) & (channel[None, :] < WIDTH), 0.0)


@triton.jit
def _measure_channels(
    samples, weight, norm_weight, norm_bias, table, levels, norms, EPSILON: tl.constexpr,
    WIDTH: tl.constexpr, TAPS: tl.constexpr, STRIDE: tl.constexpr, DEPTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """What the group norm multiplies each of a clip's channels by, and then adds."""
    clip, channel = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    _, length = clip_samples(table, clip)
    positions = tl.maximum(length - TAPS, 0) // STRIDE + 1
    filters = _filters(weight, channel, WIDTH, TAPS, DEPTH)
    sums = tl.zeros((2 * BLOCK, BLOCK), tl.float32)
    squares = tl.zeros((2 * BLOCK, BLOCK), tl.float32)
    for start in range(0, positions, 2 * BLOCK):
        y = _convolved(samples, table, levels, clip, start + tl.arange(0, 2 * BLOCK), filters, TAPS, STRIDE)
        sums += y
        squares += y * y
    mean = tl.sum(sums, 0) / positions
    variance = tl.maximum(tl.sum(squares, 0) / positions - mean * mean, 0.0)
    gain = tl.load(norm_weight + channel, channel < WIDTH) * tl.rsqrt(variance + EPSILON)
    norms += clip * 2 * WIDTH + channel
    tl.store(norms, gain, channel < WIDTH)
    tl.store(norms + WIDTH, tl.load(norm_bias + channel, channel < WIDTH) - mean * gain, channel < WIDTH)


@triton.jit(do_not_specialize=["rows", "positions"])
def _first_layer(
    samples, weight, bias, table, row_clips, levels, norms, out, rows, positions,
    PER_ROW: tl.constexpr, POINTS: tl.constexpr,
    WIDTH: tl.constexpr, TAPS: tl.constexpr, STRIDE: tl.constexpr, DEPTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """One row's positions. The last row reaches a little way into one more."""
    row, channel = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    clip = tl.load(row_clips + tl.minimum(row, rows - 1))
    first_row, _ = clip_rows(table, clip)
    point = tl.arange(0, POINTS)
    filters = _filters(weight, channel, WIDTH, TAPS, DEPTH)
    y = _convolved(samples, table, levels, clip, (row - first_row) * PER_ROW + point, filters, TAPS, STRIDE)
    if norms is not None:
        norms += clip * 2 * WIDTH + channel
        y = gelu(y * tl.load(norms, channel < WIDTH)[None, :] + tl.load(norms + WIDTH, channel < WIDTH)[None, :])
    else:
        y += tl.load(bias + channel, channel < WIDTH)[None, :]
    position = (row * PER_ROW + point)[:, None]
    wanted = (point[:, None] < PER_ROW) & (position < positions) & (channel[None, :] < WIDTH)
    tl.store(out + position * WIDTH + channel[None, :], y.to(out.dtype.element_ty), wanted)


def waveform_features(samples: torch.Tensor, layers: Extractor, packing: Packing, dtype: torch.dtype) -> torch.Tensor:
    (taps, width), clips, levels, norms = layers.weight.shape, len(packing.table), None, None
    shape = width, taps, layers.stride, max(triton.next_power_of_2(taps), 16)
    if layers.normalizes:
        levels = samples.new_empty(clips, 2)
        _measure_signal[(clips,)](samples, packing.table, levels, SIGNAL_EPSILON, 8192, num_warps=16)
    if layers.group_norm:
        norms = samples.new_empty(clips, 2, width)
        _measure_channels[(triton.cdiv(width, 64), clips)](
            samples, layers.weight, *layers.group_norm, packing.table, levels, norms, EPSILON, *shape, 64, num_warps=8
        )
    per_row, positions = packing.geometry.hop // layers.stride, layers.positions(packing.rows, packing.geometry)
    x = samples.new_empty(positions, width, dtype=dtype)
    _first_layer[(triton.cdiv(positions, per_row), triton.cdiv(width, 128))](
        samples, layers.weight, layers.bias, packing.table, packing.row_clips, levels, norms, x,
        packing.rows, positions, per_row, max(triton.next_power_of_2(per_row), 16), *shape, 128, num_warps=4,
    )  # fmt: skip
    return layers.rest(x).mul_(packing.has_audio()[:, None])
