"""Plain attention on the GPU: one program per head and tile of queries, or per head and row of a decoder."""

import math

import torch
import triton
import triton.language as tl

from earful.kernels.packing import Packing
from earful.kernels.packing_triton import clip_filled_rows, clip_rows

_LOG2_E = tl.constexpr(math.log2(math.e))
_KEYS = 64


@triton.jit
def _take_keys(query, keys, channel, first, filled, peak, total, mixed, WIDTH, HEAD, KEYS, IS_LAST: tl.constexpr):
    key = first + tl.arange(0, KEYS)
    at = keys + (tl.minimum(key, filled - 1) if IS_LAST else key)[:, None] * 3 * WIDTH + channel
    scores = tl.dot(query, tl.load(at, channel < HEAD, 0.0).T)
    if IS_LAST:
        scores = tl.where(key[None, :] < filled, scores, float("-inf"))
    new_peak = tl.maximum(peak, tl.max(scores, 1) * _LOG2_E)
    weights = tl.exp2(scores * _LOG2_E - new_peak[:, None])
    decay = tl.exp2(peak - new_peak)
    mixed = tl.dot(weights.to(query.dtype), tl.load(at + WIDTH, channel < HEAD, 0.0), mixed * decay[:, None])
    return new_peak, total * decay + tl.sum(weights, 1), mixed


@triton.jit
def _attend_plain(
    qkv, table, tiles, out,
    WIDTH: tl.constexpr, HEAD: tl.constexpr, STRIDE: tl.constexpr, TILE: tl.constexpr, KEYS: tl.constexpr,
    BLOCK: tl.constexpr,
):  # fmt: skip
    clip = tl.load(tiles + 2 * tl.program_id(1))
    first_row, rows = clip_rows(table, clip)
    if rows == 0:
        return
    filled = clip_filled_rows(table, clip, STRIDE)
    row = tl.load(tiles + 2 * tl.program_id(1) + 1) + tl.arange(0, TILE)[:, None]
    channel = tl.arange(0, BLOCK)[None, :]
    qkv += first_row * 3 * WIDTH + tl.program_id(0) * HEAD
    query = tl.load(qkv + row * 3 * WIDTH + channel, (row < filled) & (channel < HEAD), 0.0)
    peak = tl.full((TILE,), float("-inf"), tl.float32)
    total = tl.zeros((TILE,), tl.float32)
    mixed = tl.zeros((TILE, BLOCK), tl.float32)
    # Only the last keys need a mask.
    last = tl.maximum(filled - 1, 0) // KEYS * KEYS
    for first in range(0, last, KEYS):
        peak, total, mixed = _take_keys(
            query, qkv + WIDTH, channel, first, filled, peak, total, mixed, WIDTH, HEAD, KEYS, False
        )
    peak, total, mixed = _take_keys(
        query, qkv + WIDTH, channel, last, tl.maximum(filled, 1), peak, total, mixed, WIDTH, HEAD, KEYS, True
    )
    mixed = tl.where(row < filled, mixed * (1 / total)[:, None], 0.0)
    out += (first_row + row) * WIDTH + tl.program_id(0) * HEAD + channel
    tl.store(out, mixed.to(out.dtype.element_ty), (row < rows) & (channel < HEAD))


@triton.jit
def _attend_cache(
    queries, cache, slots, lengths, lineage, out, query_stride,
    HEADS: tl.constexpr, POSITIONS: tl.constexpr, HEAD: tl.constexpr, KEYS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """It is bound by reading the cache, so it needs no tensor cores."""
    head, row = tl.program_id(0), tl.program_id(1)
    length = tl.load(lengths + row).to(tl.int32)
    channel = tl.arange(0, BLOCK)
    query = tl.load(queries + row * query_stride + head * HEAD + channel, channel < HEAD, 0.0).to(tl.float32) * _LOG2_E
    slot = tl.load(slots + row)
    cache += ((slot if lineage is None else 0) * 2 * HEADS + head) * POSITIONS * HEAD
    # Each line of a tile keeps its own sums, so the loop has none across lines.
    peaks = tl.full((KEYS,), -1e30, tl.float32)
    totals = tl.zeros((KEYS,), tl.float32)
    mixed = tl.zeros((KEYS, BLOCK), tl.float32)
    for first in tl.range(0, length, KEYS, num_stages=3):
        key = first + tl.arange(0, KEYS)
        at, inside = (
            key[:, None].to(tl.int64) * HEAD + channel[None, :],
            (key[:, None] < length) & (channel[None, :] < HEAD),
        )
        if lineage is not None:
            at += tl.load(lineage + slot * POSITIONS + key, key < length, 0)[:, None] * (2 * HEADS * POSITIONS * HEAD)
        keys, values = tl.load(cache + at, inside, 0.0), tl.load(cache + HEADS * POSITIONS * HEAD + at, inside, 0.0)
        scores = tl.where(key < length, tl.sum(keys.to(tl.float32) * query[None, :], 1), float("-inf"))
        new_peaks = tl.maximum(peaks, scores)
        weights, decay = tl.exp2(scores - new_peaks), tl.exp2(peaks - new_peaks)
        totals = totals * decay + weights
        mixed = mixed * decay[:, None] + weights[:, None] * values.to(tl.float32)
        peaks = new_peaks
    shares = tl.exp2(peaks - tl.max(peaks, 0))
    result = tl.sum(mixed * shares[:, None], 0) / tl.sum(totals * shares, 0)
    tl.store(out + (row * HEADS + head) * HEAD + channel, result.to(out.dtype.element_ty), channel < HEAD)


def attend_plain(
    qkv: torch.Tensor, heads: int, packing: Packing, dtype: torch.dtype, out_dtype: torch.dtype
) -> torch.Tensor:
    width, geometry = qkv.shape[1] // 3, packing.geometry
    out, block = qkv.new_empty(len(qkv), width, dtype=out_dtype), max(triton.next_power_of_2(width // heads), 16)
    _attend_plain[(heads, len(packing.tiles))](
        qkv, packing.table, packing.tiles, out, width, width // heads, geometry.stride, geometry.tile, _KEYS, block,
        num_warps=8, num_stages=3 if block <= 64 else 2,
    )  # fmt: skip
    return out


def attend_cache(
    queries: torch.Tensor, cache: torch.Tensor, slots: torch.Tensor, lengths: torch.Tensor, lineage: torch.Tensor | None
) -> torch.Tensor:
    _, _, heads, positions, size = cache.shape
    out = queries.new_empty(len(queries), heads * size)
    _attend_cache[(heads, len(queries))](
        queries, cache, slots, lengths, lineage, out, queries.stride(0),
        heads, positions, size, _KEYS, triton.next_power_of_2(size), num_warps=4,
    )  # fmt: skip
    return out
