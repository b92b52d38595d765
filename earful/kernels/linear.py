"""A matrix product with its bias, residual and activation: activation(x Wᵀ + bias + residual)."""

from typing import Literal, NamedTuple, Protocol

import torch
import torch.nn.functional as F

from earful.kernels.casts import FP8, FP8_MAX, cast

Activation = Literal["none", "relu", "silu", "gelu", "glu"]


class Linear(Protocol):
    """A product whose weights are in the form that its device multiplies fastest."""

    def __call__(self, x: torch.Tensor, residual: torch.Tensor | None = None) -> torch.Tensor: ...


class Dense(NamedTuple):
    """Weights as a plain matrix, for the GPU and for processors without oneDNN."""

    weight: torch.Tensor  # [outputs, inputs]; for GLU each value's row is followed by its gate's
    scale: torch.Tensor | None  # [outputs], for FP8
    bias: torch.Tensor | None  # [outputs], float32
    activation: Activation
    out_dtype: torch.dtype

    @classmethod
    def of(
        cls,
        weight: torch.Tensor,
        bias: torch.Tensor,
        activation: Activation,
        dtype: torch.dtype,
        out_dtype: torch.dtype,
    ) -> "Dense":
        if activation == "glu":  # so that a tile of the product holds both halves of its outputs
            weight, bias = (torch.stack(part.chunk(2), 1).flatten(0, 1) for part in (weight, bias))
        scale = None
        if dtype == FP8:
            scale = weight.abs().amax(1).clamp_min(1e-12) / FP8_MAX
            weight = weight / scale[:, None]
        return cls(cast(weight, dtype).contiguous(), scale, bias if bias.any() else None, activation, out_dtype)


def activate(y: torch.Tensor, activation: Activation) -> torch.Tensor:
    """Apply an activation, overwriting `y`. GLU gates the first half by the second."""
    if activation == "glu":
        return F.glu(y)
    if activation == "silu":
        return F.silu(y, inplace=True)
    if activation == "gelu":
        return F.gelu(y, out=y)  # type: ignore[call-arg]
    return y.relu_() if activation == "relu" else y


def linear(x: torch.Tensor, dense: Dense, residual: torch.Tensor | None) -> torch.Tensor:
    dtype = torch.bfloat16 if x.dtype == FP8 else x.dtype  # which holds every FP8 value exactly
    dtype = torch.float32 if dense.out_dtype == torch.float32 else dtype
    y = F.linear(x.to(dtype), dense.weight.to(dtype))
    if dense.scale is not None:
        y *= dense.scale
    if dense.bias is not None:
        y += dense.bias
    if residual is not None:
        y += residual
    if dense.activation == "glu":
        y = y.unflatten(1, (-1, 2)).mT.flatten(1)
    return cast(activate(y, dense.activation), dense.out_dtype)
