"""Layer normalisation on the GPU, stored straight in the next product's type."""

import torch
import triton
import triton.language as tl

from earful.kernels.activations_triton import activate
from earful.kernels.linear import Activation
from earful.kernels.norm import EPSILON


@triton.jit
def _layer_norm(
    x, weight, bias, out, WIDTH: tl.constexpr, BLOCK: tl.constexpr, EPSILON: tl.constexpr, ACTIVATION: tl.constexpr
):
    column = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * WIDTH + column, column < WIDTH
    values = tl.load(x + at, inside, 0.0).to(tl.float32)
    centred = tl.where(inside, values - tl.sum(values, 0) * (1 / WIDTH), 0.0)
    normal = centred * tl.rsqrt(tl.sum(centred * centred, 0) * (1 / WIDTH) + EPSILON)
    y = normal * tl.load(weight + column, inside) + tl.load(bias + column, inside)
    tl.store(out + at, activate(y, ACTIVATION).to(out.dtype.element_ty), inside)


def layer_norm(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, out_dtype: torch.dtype, activation: Activation = "none"
) -> torch.Tensor:
    rows, width = x.shape
    out = torch.empty_like(x, dtype=out_dtype)
    # One warp to a row: its sums need no shared memory and no barrier.
    _layer_norm[(rows,)](x, weight, bias, out, width, triton.next_power_of_2(width), EPSILON, activation, num_warps=1)
    return out
