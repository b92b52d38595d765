"""Where each clip lies in a packed batch.

A batch is a matrix with one row per encoder frame, clip after clip with nothing between them. The
whole layout is one int32 vector whose size depends only on the number of rows, so a CUDA graph
captured for that many rows serves any clips that fit.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import numpy.typing as npt
import torch

TILE_ROWS = 64
"""Kernels that work within a clip take its rows in tiles of at least this many."""

MIN_CLIP_ROWS = 16
"""A shorter clip is budgeted as this many rows, which bounds the clips in a batch."""


class Clip(NamedTuple):
    """One line of the clip table. The Triton kernels rely on this order."""

    first_row: int
    rows: int  # its gap included
    first_sample: int
    samples: int
    steps: int  # feature frames, before subsampling


CLIP_FIELDS = len(Clip._fields)
Derived = TypeVar("Derived")


@dataclass(frozen=True)
class Geometry:
    """How a model's rows relate to samples."""

    hop: int  # samples per feature frame
    stride: int  # feature frames per row
    overhang: int = 0  # where only whole frames count: the samples by which one is longer than the hop
    gap: int = 0  # empty rows after each clip, which let a convolution run over the whole batch
    window: int = 0  # the frames that every clip is padded to, for a model that needs it
    tile: int = TILE_ROWS

    @property
    def row_samples(self) -> int:
        return self.hop * self.stride

    def steps(self, samples: int) -> int:
        return self.window or max(samples - self.overhang, 0) // self.hop

    def rows(self, samples: int) -> int:
        """With a window, more samples than it holds count as the windows that they fill."""
        windows = max(samples // (self.window * self.hop), 1) if self.window else 1
        return windows * -(-self.steps(samples) // self.stride) + self.gap

    def cost(self, samples: int) -> int:
        """The rows that a clip takes from a batch's budget."""
        return max(self.rows(samples), MIN_CLIP_ROWS)

    def sample_capacity(self, rows: int) -> int:
        """The most samples in a batch: each clip may end in less than a hop that makes no frame."""
        return rows * self.row_samples + rows // MIN_CLIP_ROWS * (self.hop + self.overhang)


def _section_sizes(rows: int) -> tuple[int, int, int]:
    # Spare rows become silent clips of one tile each, and the last line of the table stays empty.
    clips = rows // MIN_CLIP_ROWS + rows // TILE_ROWS + 2
    clips += -clips % 4  # Triton compiles again for a pointer that is not on 16 bytes.
    tiles = clips + rows // TILE_ROWS
    return clips * CLIP_FIELDS, rows, tiles * 2


def index_size(rows: int) -> int:
    return sum(_section_sizes(rows))


def build_index(samples: Sequence[int], geometry: Geometry, rows: int) -> npt.NDArray[np.int32]:
    """Lay out clips of these lengths, in order, in a batch of `rows` rows."""
    table_size, _, tiles_size = _section_sizes(rows)
    table = np.zeros((table_size // CLIP_FIELDS, CLIP_FIELDS), np.int32)
    first_row, clip_rows, first_sample, clip_samples, steps = table.T
    clip_samples[: len(samples)] = samples
    steps[: len(samples)] = list(map(geometry.steps, samples))
    clip_rows[: len(samples)] = -(-steps[: len(samples)] // geometry.stride) + geometry.gap
    filler = np.minimum(np.arange(rows - clip_rows.sum(), 0, -TILE_ROWS), TILE_ROWS)
    clip_rows[len(samples) : len(samples) + len(filler)] = filler
    first_row[:] = clip_rows.cumsum() - clip_rows
    first_sample[:] = clip_samples.cumsum() - clip_samples

    numbers = np.arange(len(table), dtype=np.int32)
    tile_counts = -(-clip_rows // geometry.tile)
    tile_clips = numbers.repeat(tile_counts)
    first_tile = tile_counts.cumsum() - tile_counts
    tiles = np.full((tiles_size // 2, 2), (numbers[-1], 0), np.int32)
    tiles[: len(tile_clips), 0] = tile_clips
    tiles[: len(tile_clips), 1] = (np.arange(len(tile_clips)) - first_tile[tile_clips]) * geometry.tile
    return np.concatenate([table.ravel(), numbers.repeat(clip_rows), tiles.ravel()])


class Packing:
    """Views of a layout that `build_index` wrote and that now lies on the device."""

    def __init__(self, index: torch.Tensor, rows: int, geometry: Geometry) -> None:
        table, row_clips, tiles = index[: index_size(rows)].split(_section_sizes(rows))
        self.rows, self.geometry = rows, geometry
        self._derived: dict[Hashable, Any] = {}
        self.table = table.view(-1, CLIP_FIELDS)
        self.row_clips = row_clips
        self.tiles = tiles.view(-1, 2)  # (clip, its first row in the tile)

    @cached_property
    def clips(self) -> list[Clip]:
        """The clips that have rows, filler included. It reads the device, so only twins use it."""
        return [clip for clip in map(Clip._make, self.table.tolist()) if clip.rows]

    def filled(self, clip: Clip, per_row: int = 1) -> int:
        """How many of a clip's positions hold audio, in a tensor with so many positions to a row."""
        return -(-clip.steps * per_row // self.geometry.stride)

    def has_audio(self) -> torch.Tensor:
        """For each row. It reads nothing back to the host."""
        first_rows, *_, steps = self.table[self.row_clips].T
        return torch.lt((torch.arange(self.rows, device=steps.device) - first_rows) * self.geometry.stride, steps)

    def derived(self, derive: Callable[..., Derived], *arguments: Hashable) -> Derived:
        """`derive(self, *arguments)`, worked out once for all of a batch's layers."""
        if (key := (derive, arguments)) not in self._derived:
            self._derived[key] = derive(self, *arguments)
        found: Derived = self._derived[key]
        return found

    def spread(self, gap: int) -> torch.Tensor:
        """Where each row lands when `gap` empty rows are put between clips."""
        return torch.arange(self.rows, device=self.row_clips.device).add(self.row_clips, alpha=gap)
