"""Pooling on the GPU, with every sum in a fixed order."""

import torch
import triton
import triton.language as tl

from earful.kernels.packing import Packing
from earful.kernels.packing_triton import clip_filled_rows, clip_rows
from earful.kernels.pooling import ContextGate


@triton.jit
def _sum_tiles(
    x, table, tiles, sums,
    WIDTH: tl.constexpr, TILE: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    tile = tl.program_id(0)
    first_row, rows = clip_rows(table, tl.load(tiles + 2 * tile))
    if rows == 0:
        return
    first = tl.load(tiles + 2 * tile + 1)
    row, channel = first + tl.arange(0, ROWS)[:, None], tl.arange(0, BLOCK)
    inside = (row < tl.minimum(first + TILE, rows)) & (channel[None, :] < WIDTH)
    values = tl.load(x + (first_row + row) * WIDTH + channel[None, :], inside, 0.0).to(tl.float32)
    tl.store(sums + tile * WIDTH + channel, tl.sum(values, 0), channel < WIDTH)


@triton.jit
def _layer(x, weight, bias, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, BLOCK: tl.constexpr):
    output, channel = tl.arange(0, BLOCK), tl.arange(0, x.shape[0])[None, :]
    matrix = tl.load(weight + output[:, None] * INPUTS + channel, (output[:, None] < OUTPUTS) & (channel < INPUTS), 0.0)
    return tl.sum(matrix * x[None, :], 1) + tl.load(bias + output, output < OUTPUTS, 0.0)


@triton.jit
def _gate_tiles(
    y, sums, hidden_weight, hidden_bias, weight, bias, table, tiles, out, out_stride,
    WIDTH: tl.constexpr, HIDDEN: tl.constexpr, GATES: tl.constexpr, TILE: tl.constexpr, STRIDE: tl.constexpr,
    ROWS: tl.constexpr, BLOCK: tl.constexpr, HIDDEN_BLOCK: tl.constexpr, GATE_BLOCK: tl.constexpr,
):  # fmt: skip
    tile = tl.program_id(0)
    clip = tl.load(tiles + 2 * tile)
    first_row, rows = clip_rows(table, clip)
    if rows == 0:
        return
    first, filled = tl.load(tiles + 2 * tile + 1), clip_filled_rows(table, clip, STRIDE)
    channel = tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for mate in range(tl.cdiv(filled, TILE)):
        total += tl.load(sums + (tile - first // TILE + mate) * WIDTH + channel, channel < WIDTH, 0.0)
    own = tl.load(sums + tile * WIDTH + channel, channel < WIDTH, 0.0)
    context = total / tl.maximum(filled, 1) + own / tl.minimum(tl.maximum(filled - first, 1), TILE)
    hidden = tl.maximum(_layer(context, hidden_weight, hidden_bias, WIDTH, HIDDEN, HIDDEN_BLOCK), 0.0)
    gates = tl.sigmoid(_layer(hidden, weight, bias, HIDDEN, GATES, GATE_BLOCK))
    row, column = first + tl.arange(0, ROWS)[:, None], tl.arange(0, GATE_BLOCK)[None, :]
    inside = (row < tl.minimum(first + TILE, rows)) & (column < GATES)
    gated = tl.load(y + (first_row + row) * GATES + column, inside).to(tl.float32) * gates[None, :]
    tl.store(out + (first_row + row) * out_stride + column, gated.to(out.dtype.element_ty), inside)


@triton.jit
def _pool_statistics(
    x, table, out, WIDTH: tl.constexpr, STRIDE: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr
):  # fmt: skip
    clip = tl.program_id(0)
    first_row, _ = clip_rows(table, clip)
    rows = clip_filled_rows(table, clip, STRIDE)
    row, channel = tl.arange(0, ROWS)[:, None], tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    x += (first_row + row) * WIDTH + channel[None, :]
    sums = tl.zeros((ROWS, CHANNELS), tl.float32)
    for start in range(0, rows, ROWS):
        sums += tl.load(x + start * WIDTH, (start + row < rows) & (channel[None, :] < WIDTH), 0.0).to(tl.float32)
    mean = tl.sum(sums, 0) / rows
    squares = tl.zeros((ROWS, CHANNELS), tl.float32)
    for start in range(0, rows, ROWS):
        inside = (start + row < rows) & (channel[None, :] < WIDTH)
        centred = tl.where(inside, tl.load(x + start * WIDTH, inside).to(tl.float32) - mean[None, :], 0.0)
        squares += centred * centred
    out += clip * (1 + 2 * WIDTH)
    tl.store(out, rows.to(tl.float32))
    tl.store(out + 1 + channel, mean, channel < WIDTH)
    tl.store(out + 1 + WIDTH + channel, tl.sum(squares, 0), channel < WIDTH)


def gate_by_context(y: torch.Tensor, x: torch.Tensor, gate: ContextGate, packing: Packing, out: torch.Tensor) -> None:
    (hidden, width), gates, geometry = gate.hidden_weight.shape, y.shape[1], packing.geometry
    blocks = [triton.next_power_of_2(size) for size in (geometry.tile, width, hidden, gates)]
    sums, grid = x.new_empty(len(packing.tiles), width, dtype=torch.float32), (len(packing.tiles),)
    _sum_tiles[grid](x, packing.table, packing.tiles, sums, width, geometry.tile, *blocks[:2], num_warps=8)
    _gate_tiles[grid](
        y, sums, *gate, packing.table, packing.tiles, out, out.stride(0),
        width, hidden, gates, geometry.tile, geometry.stride, *blocks, num_warps=4,
    )  # fmt: skip


def pool_statistics(x: torch.Tensor, packing: Packing, clips: int) -> torch.Tensor:
    width, channels = x.shape[1], 64
    out = x.new_empty(clips, 1 + 2 * width, dtype=torch.float32)
    _pool_statistics[(clips, triton.cdiv(width, channels))](
        x, packing.table, out, width, packing.geometry.stride, 64, channels, num_warps=4
    )
    return out
