"""Pooling over each clip's rows: CAM++'s context gate, and the statistics that an embedding is made from."""

from itertools import accumulate
from typing import NamedTuple

import torch
import torch.nn.functional as F

from earful.kernels.packing import Packing


class ContextGate(NamedTuple):
    """Two small layers in float32, with ReLU and then a sigmoid."""

    hidden_weight: torch.Tensor
    hidden_bias: torch.Tensor
    weight: torch.Tensor
    bias: torch.Tensor


class _Segments(NamedTuple):
    """Arguments for `embedding_bag`, which sums each bag in a fixed order."""

    rows: torch.Tensor
    starts: torch.Tensor
    mates: torch.Tensor  # for each segment, all of its clip's
    mate_starts: torch.Tensor
    mate_shares: torch.Tensor
    of_row: torch.Tensor


def gate_by_context(y: torch.Tensor, x: torch.Tensor, gate: ContextGate, packing: Packing, out: torch.Tensor) -> None:
    """out = y * gate(the mean of x over the row's clip + that over its tile). Rows without audio are zeros in both."""
    segments = packing.derived(_segments)
    sums = F.embedding_bag(segments.rows, x, segments.starts, mode="sum").float()
    context = F.embedding_bag(
        segments.mates, sums, segments.mate_starts, mode="sum", per_sample_weights=segments.mate_shares
    )
    hidden = F.linear(context, gate.hidden_weight, gate.hidden_bias).relu_()
    gates = F.linear(hidden, gate.weight, gate.bias).sigmoid_().to(y.dtype)
    torch.mul(y, gates.index_select(0, segments.of_row), out=out)


def pool_statistics(x: torch.Tensor, packing: Packing, clips: int) -> torch.Tensor:
    """For each of the first `clips`: its number of rows, the channels' means, and their sums of squared deviations."""
    out, width = x.new_zeros(clips, 1 + 2 * x.shape[1], dtype=torch.float32), x.shape[1]
    for line, clip in zip(out, packing.clips, strict=False):
        rows = x[clip.first_row :][: packing.filled(clip)].float()
        line[0], line[1 : 1 + width] = len(rows), rows.mean(0)
        line[1 + width :] = (rows - line[1 : 1 + width]).square_().sum(0)
    return out


def _segments(packing: Packing) -> _Segments:
    tile, device = packing.geometry.tile, packing.table.device
    starts: list[int] = []
    mates: list[range] = []
    shares: list[float] = []
    for clip in packing.clips:
        rows = max(packing.filled(clip), 1)
        offsets = range(0, rows, tile)
        mates += [range(len(starts), len(starts) + len(offsets))] * len(offsets)
        starts += [clip.first_row + offset for offset in offsets]
        shares += [1 / rows + (own == other) / min(tile, rows - own) for own in offsets for other in offsets]
    bounds, mate_starts = torch.tensor([*starts, packing.rows], device=device), [0, *accumulate(map(len, mates))]
    return _Segments(
        torch.arange(packing.rows, device=device),
        bounds[:-1],
        torch.tensor([mate for each in mates for mate in each], device=device),
        torch.tensor(mate_starts[:-1], device=device),
        torch.tensor(shares, device=device),
        torch.repeat_interleave(bounds.diff()),
    )
