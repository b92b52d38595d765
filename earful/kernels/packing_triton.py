"""Reading the clip table inside a kernel."""

import triton
import triton.language as tl

from earful.kernels.packing import CLIP_FIELDS

_FIELDS = tl.constexpr(CLIP_FIELDS)


@triton.jit
def clip_rows(table, clip):
    """A clip's first row and its number of rows."""
    return tl.load(table + clip * _FIELDS), tl.load(table + clip * _FIELDS + 1)


@triton.jit
def clip_samples(table, clip):
    """A clip's first sample and its number of samples."""
    return tl.load(table + clip * _FIELDS + 2), tl.load(table + clip * _FIELDS + 3)


@triton.jit
def clip_steps(table, clip):
    """A clip's number of feature frames."""
    return tl.load(table + clip * _FIELDS + 4)


@triton.jit
def clip_filled_rows(table, clip, STRIDE: tl.constexpr):
    """A clip's rows without its gap. Filler has none."""
    return tl.cdiv(clip_steps(table, clip), STRIDE)
