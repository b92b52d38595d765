"""Attention without positions of its own: within each clip of a packed batch, and over a decoder's cache."""

from itertools import groupby

import torch
import torch.nn.functional as F

from earful.kernels.casts import cast
from earful.kernels.onednn import plain_product, runs_fused
from earful.kernels.packing import Packing

_LENGTH_STEP = 32
"""The twin rounds lengths up to this, because oneDNN generates code for each shape it meets."""
_ONES = 16
"""The columns added to the values: one of ones, and the rest for alignment."""
_SHIFT = 70.0
"""exp(-70) is well within bfloat16's range, and leaves room for scores of 50 and more above a row's mean."""


def attend_plain(
    qkv: torch.Tensor, heads: int, packing: Packing, dtype: torch.dtype, out_dtype: torch.dtype
) -> torch.Tensor:
    """`qkv` holds scaled queries, keys and values side by side, and the products run in `dtype`.

    Rows without audio come out as zeros. The keys may be shifted in place.
    """
    parts = qkv.unflatten(1, (3, heads, -1))
    out = qkv.new_zeros(len(qkv), heads, parts.shape[3])
    for clip in packing.clips:
        if rows := packing.filled(clip):
            own, mixed = parts[clip.first_row :][:rows], out[clip.first_row :][:rows]
            if runs_fused(qkv.new_empty(0, dtype=dtype)):
                _attend_by_products(own, dtype, mixed)
            else:
                query, key, value = own.permute(1, 2, 0, 3)[:, None]
                mixed.copy_(F.scaled_dot_product_attention(query, key, value, scale=1.0)[0].transpose(0, 1))
    return cast(out.flatten(1), out_dtype)


def _attend_by_products(parts: torch.Tensor, dtype: torch.dtype, out: torch.Tensor) -> None:
    """PyTorch's own attention is several times slower than oneDNN's products, and a softmax costs as much as they do.

    So the first product ends in a sigmoid, of scores that are shifted so low that it is their exponential,
    and the second gives the weights' sum from a column of ones. A head whose scores are too high gets a softmax.
    """
    rows, _, _, size = parts.shape
    length = rows + -rows % _LENGTH_STEP
    parts[:, 1] -= parts[:, 1].mean(0)  # It changes no weight, and makes each row's mean score 0.
    by_head = parts.to(dtype).permute(1, 2, 0, 3)
    queries, keys = (F.pad(part, (0, 0, 0, length - rows)).contiguous() for part in by_head[:2])
    values = F.pad(by_head[2], (0, _ONES, 0, length - rows))
    values[:, :rows, size] = 1
    shift, heads = keys.new_full((length,), -_SHIFT), list(zip(queries, keys, values.mT, strict=True))
    mixed = torch.stack([plain_product(plain_product(q, k, shift, "sigmoid"), v) for q, k, v in heads])
    # A sigmoid differs from the exponential by its own size, as a share.
    for head in (mixed[:, :, size].amax(1) > torch.finfo(dtype).eps).nonzero()[:, 0].tolist():
        query, key, value = heads[head]
        scores = plain_product(query, key)
        scores[:, rows:] = -torch.inf
        mixed[head] = plain_product(scores.softmax(1), value)
    by_row = mixed[:, :rows].float().transpose(0, 1)
    torch.div(by_row[..., :size], by_row[..., size, None], out=out)


def attend_cache(
    queries: torch.Tensor, cache: torch.Tensor, slots: torch.Tensor, lengths: torch.Tensor, lineage: torch.Tensor | None
) -> torch.Tensor:
    """Each row's scaled query meets the first keys of its slot, in a cache of [slots, 2, heads, positions, size].

    `lineage` is [slots, positions]: the slot that really holds each of them, so that a beam never moves the cache.
    """
    by_head, mixed = queries.to(cache.dtype).unflatten(1, (cache.shape[2], -1)), []
    row = 0
    for (slot, length), same in groupby(zip(slots.tolist(), lengths.tolist(), strict=True)):
        together = by_head[row : (row := row + len(list(same)))]
        if lineage is None:
            keys, values = cache[slot, :, :, :length]
        else:
            keys, values = cache[lineage[slot, :length], :, :, torch.arange(length, device=cache.device)].permute(
                1, 2, 0, 3
            )
        if runs_fused(cache) and length == cache.shape[3]:  # Several times as fast, but it generates code by shape.
            weights = torch.bmm(together.transpose(0, 1), keys.mT).softmax(2)
            mixed.append(torch.bmm(weights, values).transpose(0, 1).to(queries.dtype))
        else:  # PyTorch's own attention rounds differently on another number of threads.
            weights = (keys * together[:, :, None].float()).sum(3, keepdim=True).softmax(2)
            mixed.append((weights * values).sum(2).to(queries.dtype))
    return torch.cat(mixed).flatten(1)
