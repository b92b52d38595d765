"""The matrix product on the GPU.

Every tile sums over its inputs in the same order and no sum is split, so a row's result does not
depend on how many rows there are. cuBLAS changes its algorithm with that number.
"""

from functools import cache
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from earful.kernels.activations_triton import activate, gate
from earful.kernels.card import Card, card_of
from earful.kernels.linear import Dense


class Tiling(NamedTuple):
    rows: int
    columns: int
    depth_bytes: int
    warps: int
    stages: int
    tma: bool = False  # Hopper's copy engine moves the tiles, and one program per SM walks them


@cache
def _tilings(card: Card) -> list[Tiling]:
    """What fits the card's shared memory, largest tile first."""
    small = [Tiling(64, 128, 128, 4, 4), Tiling(64, 32, 256, 4, 4)]
    if card.has_tma:
        return [Tiling(128, 256, 128, 8, 3, tma=True), *small]
    if card.shared_bytes >= 160 * 1024:
        return [Tiling(128, 256, 128, 8, 3), *small]
    return [Tiling(128, 128, 128, 8, 3), *small]


def choose_tiling(card: Card, rows: int, columns: int, tma_allowed: bool) -> Tiling:
    """The largest tile that still gives most of the card's multiprocessors work."""
    usable = [tiling for tiling in _tilings(card) if tma_allowed or not tiling.tma]
    for tiling in usable:
        if triton.cdiv(rows, tiling.rows) * triton.cdiv(columns, tiling.columns) >= 0.7 * card.multiprocessors:
            return tiling
    return usable[-1]


@triton.jit
def _finish(
    y, scale, bias, residual, out, first_row, first_column, rows, columns,
    ACTIVATION: tl.constexpr, TMA: tl.constexpr,
):  # fmt: skip
    """Scale, add, activate and store one block of sums."""
    row = first_row + tl.arange(0, y.shape[0])[:, None]
    column = first_column + tl.arange(0, y.shape[1])[None, :]
    if scale is not None:
        y *= tl.load(scale + column, column < columns)
    if bias is not None:
        y += tl.load(bias + column, column < columns)
    if residual is not None:
        y += tl.load(residual + row * columns + column, (row < rows) & (column < columns)).to(tl.float32)
    y = activate(y, ACTIVATION)
    if ACTIVATION == "glu":
        value, logit = tl.split(tl.reshape(y, (y.shape[0], y.shape[1] // 2, 2)))
        y = gate(value, logit)
        first_column //= 2
        columns //= 2
        column = first_column + tl.arange(0, y.shape[1])[None, :]
    if TMA:
        out.store([first_row, first_column], y.to(out.dtype))
    else:
        tl.store(out + row * columns + column, y.to(out.dtype.element_ty), (row < rows) & (column < columns))


@triton.jit(do_not_specialize=["rows"])
def _linear_tma(
    x, weight, scale, bias, residual, out, rows, columns: tl.constexpr, depth: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, ACTIVATION: tl.constexpr,
    PROGRAMS: tl.constexpr,
):  # fmt: skip
    across: tl.constexpr = (columns + COLUMNS - 1) // COLUMNS
    for tile in tl.range(tl.program_id(0), tl.cdiv(rows, ROWS) * across, PROGRAMS, flatten=True):
        first_row = tile // across * ROWS
        first_column = tile % across * COLUMNS
        y = tl.zeros((ROWS, COLUMNS), tl.float32)
        for step in range((depth + DEPTH - 1) // DEPTH):
            y = tl.dot(x.load([first_row, step * DEPTH]), weight.load([first_column, step * DEPTH]).T, y)
        # Finishing in halves keeps the residual's tile in the registers that the sums leave free.
        left, right = tl.split(tl.permute(tl.reshape(y, (ROWS, 2, COLUMNS // 2)), (0, 2, 1)))
        _finish(left, scale, bias, residual, out, first_row, first_column, rows, columns, ACTIVATION, True)
        first_column += COLUMNS // 2
        _finish(right, scale, bias, residual, out, first_row, first_column, rows, columns, ACTIVATION, True)


@triton.jit(do_not_specialize=["rows"])
def _linear(
    x, weight, scale, bias, residual, out, rows, columns, depth, x_stride,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, ACTIVATION: tl.constexpr,
):  # fmt: skip
    across = tl.cdiv(columns, COLUMNS)
    first_row = tl.program_id(0) // across * ROWS
    first_column = tl.program_id(0) % across * COLUMNS
    # Past an edge the last row or column is read again; what comes of it is never stored.
    row = tl.minimum(first_row + tl.arange(0, ROWS), rows - 1)
    column = tl.minimum(first_column + tl.arange(0, COLUMNS), columns - 1)
    y = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in range(tl.cdiv(depth, DEPTH)):
        k = step * DEPTH + tl.arange(0, DEPTH)
        x_tile = tl.load(x + row[:, None] * x_stride + k[None, :], k[None, :] < depth, 0.0)
        weight_tile = tl.load(weight + column[None, :] * depth + k[:, None], k[:, None] < depth, 0.0)
        y = tl.dot(x_tile, weight_tile, y)
    _finish(y, scale, bias, residual, out, first_row, first_column, rows, columns, ACTIVATION, False)


def linear(x: torch.Tensor, dense: Dense, residual: torch.Tensor | None) -> torch.Tensor:
    rows, (columns, depth) = len(x), dense.weight.shape
    shrink = 2 if dense.activation == "glu" else 1
    out = torch.empty(rows, columns // shrink, dtype=dense.out_dtype, device=x.device)
    card = card_of(x.device)
    on_16_bytes = all(tensor.stride(0) * tensor.itemsize % 16 == 0 for tensor in (x, dense.weight, out))
    tiling = choose_tiling(card, rows, columns, tma_allowed=on_16_bytes and out.itemsize <= 2)
    if x.stride(0) < depth:  # The copy engine is not meant for rows that overlap.
        tiling = tiling._replace(tma=False)
    tile_depth = tiling.depth_bytes // x.itemsize
    tiles = triton.cdiv(rows, tiling.rows) * triton.cdiv(columns, tiling.columns)
    settings = dict(
        ROWS=tiling.rows, COLUMNS=tiling.columns, DEPTH=tile_depth, ACTIVATION=dense.activation,
        num_warps=tiling.warps,
        # Without a residual to pass through shared memory there is room for one more stage.
        num_stages=tiling.stages + (tiling.tma and residual is None),
    )  # fmt: skip
    if tiling.tma:
        _linear_tma[(min(tiles, card.multiprocessors),)](
            TensorDescriptor.from_tensor(x, [tiling.rows, tile_depth]),
            TensorDescriptor.from_tensor(dense.weight, [tiling.columns, tile_depth]),
            dense.scale, dense.bias, residual,
            TensorDescriptor.from_tensor(out, [tiling.rows, tiling.columns // 2 // shrink]),
            rows, columns, depth, PROGRAMS=card.multiprocessors, **settings,
        )  # fmt: skip
    else:
        _linear[(tiles,)](
            x, dense.weight, dense.scale, dense.bias, residual, out, rows, columns, depth, x.stride(0), **settings
        )
    return out
